// The binary types, which messages and snapshots both carry as raw bytes.

export type Binary = ArrayBufferView | ArrayBuffer;

export interface BinaryType {
  /** Identifies the type in a snapshot. */
  readonly name: string;
  /** Identifies the type in a message: its index in BINARY_TYPES. */
  readonly code: number;
  /** A value of this type over `bytes` bytes of `buffer`, from `start` on. */
  over(buffer: ArrayBuffer, start: number, bytes: number): Binary;
}

const CLASSES = [
  ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float16Array, Float32Array, Float64Array],
  ...[Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array, BigUint64Array],
  ...[Buffer, ArrayBuffer, DataView],
];

export const BINARY_TYPES: readonly BinaryType[] = CLASSES.map((Class, code) => {
  const width = "BYTES_PER_ELEMENT" in Class ? Class.BYTES_PER_ELEMENT : 1;
  const over: BinaryType["over"] = (buffer, start, bytes) => {
    if (bytes % width !== 0) throw new Error(`the ${Class.name} has part of an element`);
    if (Class === ArrayBuffer) return buffer;
    if (Class === Buffer) return Buffer.from(buffer, start, bytes);
    return new (Class as Uint8ArrayConstructor)(buffer, start, bytes / width);
  };
  return { name: Class.name, code, over };
});

const BY_PROTOTYPE = new Map<unknown, BinaryType>(CLASSES.map((Class, code) => [Class.prototype, BINARY_TYPES[code]]));

/** Undefined for a subclass too, whose class would be lost. */
export function binaryType(prototype: unknown): BinaryType | undefined {
  return BY_PROTOTYPE.get(prototype);
}

/** The viewed bytes, not copied. */
export function bytesOf(value: Binary): Uint8Array {
  if (value instanceof Uint8Array) return value;
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return new Uint8Array(value);
}
