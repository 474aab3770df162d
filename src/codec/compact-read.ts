import { copyBinary, utf8Decoder } from "./binary.ts";
import * as form from "./compact-write.ts";
import { type Arrival, unpackHandle } from "./handles.ts";

const { UNDEFINED, NULL, FALSE, TRUE, INT32, FLOAT64, INT64, LATIN1, UTF8, ARRAY, OBJECT, BINARY, HANDLE } = form;
const { MAX_COMPACT_DEPTH, wordBytes, wordAsFloat, wordAsBigInt } = form;

const latin1Slice = (Buffer.prototype as { latin1Slice(start: number, end: number): string }).latin1Slice;

/** Keys repeat from message to message, and one that the engine has seen as a key is far quicker to store under. */
const recentKeys: string[] = new Array(1024).fill("");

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
    const at = this.take(8);
    for (let i = 0; i < 8; i++) wordBytes[i] = this.bytes[at + i];
  }

  private item(depth: number): unknown {
    const bytes = this.bytes;
    const tag = bytes[this.take(1)];
    if (tag < UNDEFINED) return tag;
    switch (tag) {
      case INT32: {
        const at = this.take(4);
        return bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
      }
      case FLOAT64:
        this.loadWord();
        return wordAsFloat[0];
      case LATIN1:
        return latin1Slice.call(bytes, this.take(bytes[this.take(1)]), this.at);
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
    const items = new Array(count);
    for (let i = 0; i < count; i++) items[i] = this.item(depth + 1);
    return items;
  }

  private object(count: number, depth: number): object {
    if (depth >= MAX_COMPACT_DEPTH) throw new Error("it nests too deeply");
    const object: Record<string, unknown> = {};
    for (let i = 0; i < count; i++) object[this.key()] = this.item(depth + 1);
    return object;
  }

  private key(): string {
    const bytes = this.bytes;
    const length = bytes[this.take(1)];
    const at = this.take(length);
    let hash = length;
    for (let i = 0; i < length; i++) hash = (hash * 31 + bytes[at + i]) & 1023;
    const recent = recentKeys[hash];
    let same = recent.length === length;
    for (let i = 0; same && i < length; i++) same = recent.charCodeAt(i) === bytes[at + i];
    if (same) return recent;
    const key = latin1Slice.call(bytes, at, at + length);
    if (key === "__proto__") throw new Error("a key is malformed");
    recentKeys[hash] = key;
    return key;
  }
}
