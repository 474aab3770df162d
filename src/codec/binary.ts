// Typed arrays and ArrayBuffers, which both forms carry as raw bytes.

const VIEWS = [
  Uint8Array,
  Int8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  BigInt64Array,
  BigUint64Array,
  Float16Array,
  Float32Array,
  Float64Array,
];
const NODE_BUFFER = VIEWS.length;
const ARRAY_BUFFER = VIEWS.length + 1;

const CODES = new Map<unknown, number>([...VIEWS, Buffer, ArrayBuffer].map((type, code) => [type.prototype, code]));

export type Binary = ArrayBufferView | ArrayBuffer;

/** Goes by the prototype, so that a subclass, which would lose its class, has no code. */
export function binaryCode(prototype: unknown): number | undefined {
  return CODES.get(prototype);
}

/** The viewed bytes, not copied. */
export function bytesOf(value: Binary): Uint8Array {
  if (value instanceof Uint8Array) return value;
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return new Uint8Array(value);
}

/** A new value of the type `code` that holds a copy of `bytes`. */
export function copyBinary(code: number, bytes: Uint8Array): Binary {
  const copy = new Uint8Array(bytes);
  if (code === 0) return copy;
  if (code === ARRAY_BUFFER) return copy.buffer;
  if (code === NODE_BUFFER) return Buffer.from(copy.buffer);
  const View = VIEWS[code];
  if (!View) throw new Error(`there is no array type ${code}`);
  return new View(copy.buffer);
}

export const utf8Encoder = new TextEncoder();
/** Keeps a leading U+FEFF, which a decoder drops by default. */
export const utf8Decoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });
