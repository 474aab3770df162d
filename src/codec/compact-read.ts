import { copyBinary, utf8Decoder } from "./binary.ts";
import * as form from "./compact-write.ts";
import { type Arrival, unpackHandle } from "./handles.ts";

const { UNDEFINED, NULL, FALSE, TRUE, INT32, FLOAT64, INT64, LATIN1, UTF8, ARRAY, OBJECT, BINARY, HANDLE } = form;
const { MAX_COMPACT_DEPTH, wordHalves, wordAsFloat, wordAsBigInt } = form;

const latin1Slice = (Buffer.prototype as { latin1Slice(start: number, end: number): string }).latin1Slice;

/**
 * Keys and short strings repeat from message to message. Comparing one costs less than making it, and a string that the
 * engine has seen as a key is far quicker to store under.
 */
const RECENT = 1024;
const LONGEST_RECENT = 32;
const recentTexts: string[] = new Array(RECENT).fill("");
const recentBytes = new Uint8Array(RECENT * LONGEST_RECENT);

/** Reads the compact form. Every read is checked against `end`, and nothing is allocated ahead of its bytes. */
export class CompactReader {
  constructor(
    private readonly bytes: Uint8Array,
    private at: number,
    private readonly end: number,
    private readonly arrival: Arrival,
  ) {}

  readAll(): unknown {
    const value = this.item(0);
    if (this.at !== this.end) throw new Error("bytes follow its end");
    return value;
  }

  /** Claims the next bytes and returns their offset. */
  private take(count: number): number {
    const at = this.at;
    if (at + count > this.end) throw new Error("it is cut short");
    this.at = at + count;
    return at;
  }

  private count(): number {
    const at = this.take(2);
    return this.bytes[at] | (this.bytes[at + 1] << 8);
  }

  private span(length: number): Uint8Array {
    return this.bytes.subarray(this.take(length), this.at);
  }

  private loadWord(): void {
    wordHalves[0] = this.int32();
    wordHalves[1] = this.int32();
  }

  private int32(): number {
    const bytes = this.bytes;
    const at = this.take(4);
    return bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
  }

  private item(depth: number): unknown {
    const tag = this.bytes[this.take(1)];
    if (tag < UNDEFINED) return tag;
    switch (tag) {
      case INT32:
        return this.int32();
      case FLOAT64:
        this.loadWord();
        return wordAsFloat[0];
      case LATIN1:
        return this.latin1();
      case ARRAY:
        return this.items(this.count(), depth);
      case OBJECT:
        return this.object(this.count(), depth);
      default:
        return this.rarerItem(tag, depth);
    }
  }

  private rarerItem(tag: number, depth: number): unknown {
    switch (tag) {
      case UNDEFINED:
        return undefined;
      case NULL:
        return null;
      case FALSE:
      case TRUE:
        return tag === TRUE;
      case INT64:
        this.loadWord();
        return wordAsBigInt[0];
      case UTF8:
        return utf8Decoder.decode(this.span(this.count()));
      case BINARY: {
        const length = this.count();
        return copyBinary(this.bytes[this.take(1)], this.span(length));
      }
      case HANDLE: {
        const numbers = this.items(this.count() + 1, depth);
        if (!numbers.every((field) => typeof field === "number")) throw new Error("a handle is malformed");
        return unpackHandle(numbers[0], numbers.slice(1), this.arrival);
      }
      default:
        throw new Error(`there is no tag ${tag}`);
    }
  }

  private items(count: number, depth: number): unknown[] {
    if (depth >= MAX_COMPACT_DEPTH) throw new Error("it nests too deeply");
    if (count > this.end - this.at) throw new Error("it is cut short");
    if (count === 1) return [this.item(depth + 1)];
    const items = new Array(count);
    for (let i = 0; i < count; i++) items[i] = this.item(depth + 1);
    return items;
  }

  private object(count: number, depth: number): object {
    if (depth >= MAX_COMPACT_DEPTH) throw new Error("it nests too deeply");
    const object: Record<string, unknown> = {};
    for (let i = 0; i < count; i++) {
      const key = this.latin1();
      if (key.length === 9 && key === "__proto__") throw new Error("a key is malformed");
      object[key] = this.item(depth + 1);
    }
    return object;
  }

  private latin1(): string {
    const bytes = this.bytes;
    const length = bytes[this.take(1)];
    const at = this.take(length);
    if (length === 0 || length > LONGEST_RECENT) return latin1Slice.call(bytes, at, at + length);
    const hash =
      (length + 7 * bytes[at] + 61 * bytes[at + (length >> 1)] + 251 * bytes[at + length - 1]) & (RECENT - 1);
    const kept = hash * LONGEST_RECENT;
    let same = 0;
    while (same < length && recentBytes[kept + same] === bytes[at + same]) same++;
    if (same === length && recentTexts[hash].length === length) return recentTexts[hash];
    for (let i = same; i < length; i++) recentBytes[kept + i] = bytes[at + i];
    recentTexts[hash] = latin1Slice.call(bytes, at, at + length);
    return recentTexts[hash];
  }
}
