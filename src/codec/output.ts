// Where a serializer's bytes go: straight into the caller's buffer while they fit, and else into a private one.
import { DistributedError } from "../base/errors.ts";
import { type Binary, bytesOf } from "./binary.ts";
import { FLOAT64, INT32, INT64, LATIN1, OBJECT, UNDEFINED, wordAsBigInt, wordAsFloat, wordHalves } from "./wire.ts";

export const NO_ROOM = new Uint8Array(0);
/** Past this length a native copy beats a loop. */
export const MAX_LOOPED = 40;
/** Longer text is deferred, as all binary data is. */
export const MAX_INLINE_STRING = 1024;
/** A private buffer that has grown past this is not kept for the next value. */
const MAX_KEPT_BYTES = 1 << 20;

type WriteText = (this: Uint8Array, text: string, at: number, length: number) => number;
const { utf8Write, ucs2Write } = Buffer.prototype as Record<"utf8Write" | "ucs2Write", WriteText>;

/** Raw bytes that `finish` inserts at `position`, so that they are copied only once. */
interface Deferred {
  readonly position: number;
  readonly length: number;
  readonly source: Binary | string;
}

// Members are `private` rather than # names, whose longer bytecode would count against the JIT's inlining budget.
export class Output {
  private bytes: Uint8Array = NO_ROOM;
  private start = 0;
  private at = 0;
  private spare: Uint8Array = NO_ROOM;
  private readonly deferred: Deferred[] = [];

  open(target: Uint8Array, offset: number): void {
    this.bytes = target;
    this.start = this.at = offset;
  }

  /** Lets go of the caller's buffer and of the value's data. */
  close(): void {
    this.bytes = NO_ROOM;
    if (this.deferred.length > 0) this.deferred.length = 0;
    if (this.spare.length > MAX_KEPT_BYTES) this.spare = NO_ROOM;
  }

  /** How many bytes have been written, apart from deferred ones. */
  get position(): number {
    return this.at - this.start;
  }

  /** Takes back all that was written since `position`, which was read at the start of an item. */
  rewind(position: number): void {
    this.at = this.start + position;
    while ((this.deferred.at(-1)?.position ?? 0) > position) this.deferred.pop();
  }

  /** Moves to the private buffer, with room for `count` more bytes. */
  spill(count = 0): void {
    const { bytes, start, position } = this;
    if (position + count > this.spare.length) this.spare = new Uint8Array(Math.max(2 * (position + count), 4096));
    if (position > 0 && bytes !== this.spare) this.spare.set(bytes.subarray(start, start + position));
    this.open(this.spare, 0);
    this.at = position;
  }

  byte(value: number): void {
    if (this.at >= this.bytes.length) this.spill(1);
    this.bytes[this.at++] = value;
  }

  integer(value: number): void {
    if (value >= 0 && value < UNDEFINED) this.byte(value);
    else this.int32(value);
  }

  private int32(value: number): void {
    const at = this.claim(5);
    this.bytes[at] = INT32;
    writeInt32(value, this.bytes, at + 1);
  }

  float64(value: number): void {
    wordAsFloat[0] = value;
    this.word(FLOAT64);
  }

  /** False, with nothing written, if it does not fit 64 bits. */
  int64(value: bigint): boolean {
    wordAsBigInt[0] = value;
    if (wordAsBigInt[0] !== value) return false;
    this.word(INT64);
    return true;
  }

  private word(tag: number): void {
    const at = this.claim(9);
    this.bytes[at] = tag;
    writeInt32(wordHalves[0], this.bytes, at + 1);
    writeInt32(wordHalves[1], this.bytes, at + 5);
  }

  /** Writes a short string as a LATIN1 item. False, with nothing written, if it has other characters. */
  latin1(text: string): boolean {
    const at = this.claim(2 + text.length);
    this.bytes[at] = LATIN1;
    if (writeLatin1(text, this.bytes, at + 1)) return true;
    this.at = at;
    return false;
  }

  /** Writes an OBJECT's tag and key list, and returns the list's size; or -1 if the keys do not suit it. */
  keyList(keys: readonly string[]): number {
    let size = keys.length;
    for (let i = 0; i < keys.length; i++) size += keys[i].length;
    if (size > 0xffff) return -1;
    const head = this.claim(3 + size);
    const { bytes } = this;
    bytes[head] = OBJECT;
    bytes[head + 1] = size;
    bytes[head + 2] = size >> 8;
    for (let i = 0, at = head + 3; i < keys.length; at += 1 + keys[i++].length) {
      if (keys[i].length <= 0xff && keys[i] !== "__proto__" && writeLatin1(keys[i], bytes, at)) continue;
      this.at = head;
      return -1;
    }
    return size;
  }

  /** Writes `length`, and that many bytes: binary data, or text in UTF-8 or, if it is not well formed, UTF-16. */
  raw(source: Binary | string, length: number): void {
    this.integer(length);
    if (typeof source === "string" && length <= MAX_INLINE_STRING) {
      const at = this.claim(length);
      copyRaw(source, length, this.bytes, at);
    } else this.deferred.push({ position: this.position, length, source });
  }

  /** Returns the end offset if the whole fits `target` from `offset` on, and else the whole in a new array. */
  finish(target: Uint8Array, offset: number): number | Uint8Array {
    return this.bytes === target && this.deferred.length === 0 ? this.at : this.assemble(target, offset);
  }

  /** Works from the end backwards, as bytes that are already in `target` move up to make room for deferred ones. */
  private assemble(target: Uint8Array, offset: number): number | Uint8Array {
    const { bytes, start, deferred } = this;
    let end = this.position;
    if (deferred.length === 0 && offset + end > target.length) return bytes.slice(start, start + end);
    let total = end;
    for (let index = 0; index < deferred.length; index++) total += deferred[index].length;
    const fits = offset + total <= target.length;
    const out = fits ? target : new Uint8Array(total);
    let at = fits ? offset + total : total;
    for (let next = deferred.pop(); next; next = deferred.pop()) {
      at = moveUp(bytes, start + next.position, start + end, out, at) - next.length;
      copyRaw(next.source, next.length, out, at);
      end = next.position;
    }
    if (out !== bytes) moveUp(bytes, start, start + end, out, at);
    return fits ? offset + total : out;
  }

  /** Returns where the next `count` bytes go. It may replace `bytes`. */
  private claim(count: number): number {
    if (this.at + count > this.bytes.length) this.spill(count);
    const { at } = this;
    this.at = at + count;
    return at;
  }
}

function writeInt32(value: number, out: Uint8Array, at: number): void {
  out[at] = value;
  out[at + 1] = value >> 8;
  out[at + 2] = value >> 16;
  out[at + 3] = value >> 24;
}

/** Writes a length in one byte and the characters. False if one of them is beyond Latin-1. */
export function writeLatin1(text: string, out: Uint8Array, at: number): boolean {
  const { length } = text;
  out[at] = length;
  for (let i = 0; i < length; i++) {
    const unit = text.charCodeAt(i);
    if (unit > 0xff) return false;
    out[at + 1 + i] = unit;
  }
  return true;
}

/** Copies a range of `bytes` so that it ends at `to` in `out`, and returns where it then starts. */
function moveUp(bytes: Uint8Array, start: number, end: number, out: Uint8Array, to: number): number {
  const shift = to - end;
  if (end - start > MAX_LOOPED) out.set(bytes.subarray(start, end), start + shift);
  else for (let at = end - 1; at >= start; at--) out[at + shift] = bytes[at];
  return start + shift;
}

function copyRaw(source: Binary | string, length: number, out: Uint8Array, at: number): void {
  if (typeof source === "string") (source.isWellFormed() ? utf8Write : ucs2Write).call(out, source, at, length);
  else if (source.byteLength === length) out.set(bytesOf(source), at);
  else throw new DistributedError("tensor", "cannot send this value: one of its getters resized an array within it.");
}
