// Reads the compact form. Nothing past `end` goes into a result, and nothing is allocated ahead of its bytes.
import { copyBinary, utf8Decoder } from "./binary.ts";
import * as form from "./compact-write.ts";
import { type Arrival, unpackHandle } from "./handles.ts";
import { Recent } from "./recent.ts";

const { UNDEFINED, NULL, FALSE, TRUE, INT32, FLOAT64, INT64, LATIN1, UTF8, ARRAY, OBJECT, BINARY, HANDLE } = form;
const { MAX_COMPACT_DEPTH, wordHalves, wordAsFloat, wordAsBigInt } = form;

const latin1Slice = (Buffer.prototype as { latin1Slice(start: number, end: number): string }).latin1Slice;

const texts = new Recent(24, (bytes, start, end) => latin1Slice.call(bytes, start, end));
const keyLists = new Recent(256, readKeys);

type Container = Record<string | number, unknown>;

/** Where the item that was read last ends. */
export const last = { end: 0 };

export function readCompact(bytes: Uint8Array, start: number, end: number, arrival: Arrival): unknown {
  const value = nests(bytes[start])
    ? readContainer(bytes, start, end, 0, arrival)
    : readOne(bytes, start, end, arrival);
  if (last.end !== end) throw new Error("bytes follow its end");
  return value;
}

function readOne(bytes: Uint8Array, start: number, end: number, arrival: Arrival): unknown {
  return readItems(new Array(1), undefined, 1, bytes, start, end, 0, arrival)[0];
}

function nests(tag: number): boolean {
  return tag === ARRAY || tag === OBJECT;
}

function within(next: number, end: number): number {
  if (next > end) throw new Error("it is cut short");
  return next;
}

function int32At(bytes: Uint8Array, at: number): number {
  return bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
}

/** What follows the tag at `at`. Whatever it counts takes at least a byte each. */
function countAt(bytes: Uint8Array, at: number, end: number): number {
  const count = bytes[at + 1] | (bytes[at + 2] << 8);
  within(at + 3 + count, end);
  return count;
}

export function readContainer(bytes: Uint8Array, at: number, end: number, depth: number, arrival: Arrival): unknown {
  if (depth >= MAX_COMPACT_DEPTH) throw new Error("it nests too deeply");
  const count = countAt(bytes, at, end);
  if (bytes[at] === ARRAY) return readItems(new Array(count), undefined, count, bytes, at + 3, end, depth + 1, arrival);
  const keys = keyLists.get(bytes, at + 3, count);
  return readItems({}, keys, keys.length, bytes, at + 3 + count, end, depth + 1, arrival);
}

/** Fills an array, or an object under `keys`. The commonest items are read in place, as a call costs more than they do. */
function readItems<T extends object>(
  into: T,
  keys: readonly string[] | undefined,
  count: number,
  bytes: Uint8Array,
  start: number,
  end: number,
  depth: number,
  arrival: Arrival,
): T {
  let next = start;
  for (let index = 0; index < count; index++) {
    const at = next;
    next = within(at + 1, end);
    const tag = bytes[at];
    let item: unknown;
    if (tag < UNDEFINED) {
      item = tag;
    } else if (tag === INT32) {
      next = within(at + 5, end);
      item = int32At(bytes, at + 1);
    } else if (tag === FLOAT64 || tag === INT64) {
      next = within(at + 9, end);
      wordHalves[0] = int32At(bytes, at + 1);
      wordHalves[1] = int32At(bytes, at + 5);
      item = tag === FLOAT64 ? wordAsFloat[0] : wordAsBigInt[0];
    } else if (tag === LATIN1) {
      next = within(at + 2 + (bytes[at + 1] | 0), end);
      item = texts.get(bytes, at + 2, bytes[at + 1]);
    } else if (tag <= TRUE) {
      item = tag >= FALSE ? tag === TRUE : tag === NULL ? null : undefined;
    } else {
      item = nests(tag) ? readContainer(bytes, at, end, depth, arrival) : readRarer(bytes, at, end, depth, arrival);
      next = last.end;
    }
    if (keys) (into as Container)[keys[index]] = item;
    else (into as Container)[index] = item;
  }
  last.end = next;
  return into;
}

function readRarer(bytes: Uint8Array, at: number, end: number, depth: number, arrival: Arrival): unknown {
  const tag = bytes[at];
  if (tag > HANDLE) throw new Error(`there is no tag ${tag}`);
  const count = countAt(bytes, at, end);
  if (tag === UTF8) {
    last.end = at + 3 + count;
    return utf8Decoder.decode(bytes.subarray(at + 3, last.end));
  }
  if (tag === BINARY) {
    last.end = within(at + 4 + count, end);
    return copyBinary(bytes[at + 3], bytes.subarray(at + 4, last.end));
  }
  if (depth >= MAX_COMPACT_DEPTH) throw new Error("it nests too deeply");
  const numbers: unknown[] = readItems([], undefined, count + 1, bytes, at + 3, end, depth + 1, arrival);
  if (!numbers.every((field) => typeof field === "number")) throw new Error("a handle is malformed");
  return unpackHandle(numbers[0], numbers.slice(1), arrival);
}

function readKeys(bytes: Uint8Array, start: number, end: number): string[] {
  const keys: string[] = [];
  for (let at = start; at < end; at += 1 + bytes[at]) {
    const key = at + 1 + bytes[at] <= end ? texts.get(bytes, at + 1, bytes[at]) : undefined;
    if (key === undefined || key === "__proto__") throw new Error("a key is malformed");
    keys.push(key);
  }
  return keys;
}
