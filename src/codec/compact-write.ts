// The compact form: small, plain values in one pass, at a fraction of cbor-x's cost a call. The writer gives up on
// anything unusual, and leaves it to the general form to carry or to refuse. It runs no getter and no proxy trap, so
// nothing can re-enter while it writes.
import { isProxy } from "node:util/types";
import { binaryCode, bytesOf, utf8Encoder } from "./binary.ts";
import { type HandleRef, isHandle, PACK } from "./handles.ts";
import { hasOnlyData, hasOnlyElements, hasProperties, mayHaveGetter } from "./shape.ts";

/** The first byte of each item. Bytes below `UNDEFINED` stand for themselves, as integers. */
export const UNDEFINED = 0xe0;
export const NULL = 0xe1;
export const FALSE = 0xe2;
export const TRUE = 0xe3;
export const INT32 = 0xe4;
export const FLOAT64 = 0xe5;
export const INT64 = 0xe6;
/** Followed by a length in one byte, as are object keys. */
export const LATIN1 = 0xe7;
/** These are followed by a length or count in two bytes. */
export const UTF8 = 0xe8;
export const ARRAY = 0xe9;
/** Counts the bytes of its keys, which all come before the values. */
export const OBJECT = 0xea;
export const BINARY = 0xeb;
export const HANDLE = 0xec;

/** Small enough that every length fits in two bytes. */
export const MAX_COMPACT_BYTES = 0xffff;
export const MAX_COMPACT_DEPTH = 16;
/** Past this a native copy beats a loop. */
const MAX_LOOPED_STRING = 40;
export const GAVE_UP = -1;

const isOwn = Object.prototype.hasOwnProperty;

export const wordHalves = new Int32Array(2);
export const wordAsFloat = new Float64Array(wordHalves.buffer);
export const wordAsBigInt = new BigInt64Array(wordHalves.buffer);

/**
 * Returns the end offset, or `GAVE_UP`, perhaps with some parcels added. `isPlain` promises the array of a rest parameter
 * or the result of `plainCopy`.
 */
export function writeCompact(
  value: unknown,
  isPlain: boolean,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
): number {
  const limit = Math.min(out.length, at + MAX_COMPACT_BYTES);
  if (!isPlain) return writeItem(value, parcels, out, at, limit, 0);
  return Array.isArray(value)
    ? writeElements(value, true, parcels, out, at, limit, 0)
    : writeProperties(value as object, parcels, out, at, limit, 0);
}

// The functions that an item passes through are kept short enough for the engine to inline.
export function writeItem(
  value: unknown,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
  limit: number,
  depth: number,
) {
  if (typeof value === "object" && value !== null) return writeObject(value, parcels, out, at, limit, depth);
  return writePrimitive(value, out, at, limit);
}

function writePrimitive(value: unknown, out: Uint8Array, at: number, limit: number): number {
  if (typeof value === "number") return writeNumber(value, out, at, limit);
  return typeof value === "string" ? writeString(value, out, at, limit) : writeRarer(value, out, at, limit);
}

function writeRarer(value: unknown, out: Uint8Array, at: number, limit: number): number {
  if (typeof value === "bigint") {
    wordAsBigInt[0] = value;
    return wordAsBigInt[0] === value ? writeWord(INT64, out, at, limit) : GAVE_UP;
  }
  if (typeof value === "function" || typeof value === "symbol" || at >= limit) return GAVE_UP;
  out[at] = value === undefined ? UNDEFINED : value === null ? NULL : value ? TRUE : FALSE;
  return at + 1;
}

function writeNumber(value: number, out: Uint8Array, at: number, limit: number): number {
  if ((value | 0) === value && (value !== 0 || 1 / value > 0)) return writeInteger(value | 0, out, at, limit);
  wordAsFloat[0] = value;
  return writeWord(FLOAT64, out, at, limit);
}

function writeInteger(value: number, out: Uint8Array, at: number, limit: number): number {
  if (value >= 0 && value < UNDEFINED && at < limit) {
    out[at] = value;
    return at + 1;
  }
  if (at + 5 > limit) return GAVE_UP;
  out[at] = INT32;
  return writeInt32(value, out, at + 1);
}

function writeInt32(value: number, out: Uint8Array, at: number): number {
  out[at] = value;
  out[at + 1] = value >> 8;
  out[at + 2] = value >> 16;
  out[at + 3] = value >> 24;
  return at + 4;
}

function writeWord(tag: number, out: Uint8Array, at: number, limit: number): number {
  if (at + 9 > limit) return GAVE_UP;
  out[at] = tag;
  return writeInt32(wordHalves[1], out, writeInt32(wordHalves[0], out, at + 1));
}

function writeHead(tag: number, count: number, out: Uint8Array, at: number): number {
  out[at] = tag;
  out[at + 1] = count;
  out[at + 2] = count >> 8;
  return at + 3;
}

function writeLatin1(text: string, out: Uint8Array, at: number, limit: number): number {
  const length = text.length;
  if (length > 0xff || at + 1 + length > limit) return GAVE_UP;
  out[at] = length;
  for (let i = 0; i < length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0xff) return GAVE_UP;
    out[at + 1 + i] = unit;
  }
  return at + 1 + length;
}

function writeString(text: string, out: Uint8Array, at: number, limit: number): number {
  const end = text.length <= MAX_LOOPED_STRING ? writeLatin1(text, out, at + 1, limit) : GAVE_UP;
  if (end < 0) return writeUtf8(text, out, at, limit);
  out[at] = LATIN1;
  return end;
}

function writeUtf8(text: string, out: Uint8Array, at: number, limit: number): number {
  if (at + 3 + text.length > limit || !text.isWellFormed()) return GAVE_UP;
  const { read, written } = utf8Encoder.encodeInto(text, out.subarray(at + 3, limit));
  return read === text.length ? writeHead(UTF8, written, out, at) + written : GAVE_UP;
}

function writeObject(
  value: object,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
  limit: number,
  depth: number,
): number {
  if (depth >= MAX_COMPACT_DEPTH || at + 4 > limit || isProxy(value)) return GAVE_UP;
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Array.prototype && Array.isArray(value))
    return writeElements(value, false, parcels, out, at, limit, depth);
  if (prototype !== Object.prototype) return writeInstance(value, prototype, parcels, out, at, limit);
  return hasOnlyData(value) ? writeProperties(value, parcels, out, at, limit, depth) : GAVE_UP;
}

function writeProperties(
  value: object,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
  limit: number,
  depth: number,
): number {
  let end = at + 3;
  if (end > limit) return GAVE_UP;
  // A for-in loop makes no list of the keys, and reads each value without looking it up.
  for (const key in value) {
    if (!isOwn.call(value, key) || key === "__proto__") return GAVE_UP;
    end = writeLatin1(key, out, end, limit);
    if (end === GAVE_UP) return GAVE_UP;
  }
  writeHead(OBJECT, end - at - 3, out, at);
  for (const key in value) {
    end = writeItem((value as Record<string, unknown>)[key], parcels, out, end, limit, depth + 1);
    if (end === GAVE_UP) return GAVE_UP;
  }
  return end;
}

/** The array of a rest parameter is known to be plain, which saves a third of the time for a small message. */
function writeElements(
  array: unknown[],
  isRest: boolean,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
  limit: number,
  depth: number,
): number {
  if (at + 3 + array.length > limit) return GAVE_UP;
  let end = writeHead(ARRAY, array.length, out, at);
  for (let i = 0; i < array.length; i++) {
    if (!isRest && (mayHaveGetter(array, i) || !(i in array))) return GAVE_UP;
    end = writeItem(array[i], parcels, out, end, limit, depth + 1);
    if (end === GAVE_UP) return GAVE_UP;
  }
  return isRest || hasOnlyElements(array) ? end : GAVE_UP;
}

function writeInstance(
  value: object,
  prototype: unknown,
  parcels: HandleRef[],
  out: Uint8Array,
  at: number,
  limit: number,
) {
  const code = binaryCode(prototype);
  if (code !== undefined && ArrayBuffer.isView(value)) {
    const length = value.byteLength;
    // An empty view may be a detached one.
    if (length === 0 || at + 4 + length > limit || hasProperties(value)) return GAVE_UP;
    out[writeHead(BINARY, length, out, at)] = code;
    out.set(bytesOf(value), at + 4);
    return at + 4 + length;
  }
  if (!isHandle(value)) return GAVE_UP;
  const parcel = value[PACK]();
  parcels.push(parcel);
  let end = writeNumber(parcel.type, out, writeHead(HANDLE, parcel.fields.length, out, at), limit);
  for (const field of parcel.fields) {
    if (end !== GAVE_UP) end = writeNumber(field, out, end, limit);
  }
  return end;
}
