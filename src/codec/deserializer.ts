// Reads the wire format, trusting nothing in it: no byte past the end is read, and no count sizes a large allocation.
import { DistributedError } from "../base/errors.ts";
import { BINARY_TYPES } from "./binary.ts";
import { DecodeCache } from "./decode-cache.ts";
import { type Arrival, unpackHandle } from "./handles.ts";
import { defineOwn } from "./shape.ts";
import * as wire from "./wire.ts";

const { UNDEFINED, NULL, FALSE, TRUE, INT32, FLOAT64, INT64, LATIN1, ARRAY, OBJECT, MAX_DEPTH } = wire;
const { wordHalves, wordAsFloat, wordAsBigInt } = wire;

/** A longer array grows as its elements are read, since nested arrays could each claim all the remaining bytes. */
const MAX_PRESIZED = 256;

type ReadText = (this: Uint8Array, start: number, end: number) => string;
const { latin1Slice, ucs2Slice } = Buffer.prototype as Record<"latin1Slice" | "ucs2Slice", ReadText>;
/** Keeps a leading U+FEFF, which a decoder drops by default. */
const utf8Decoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });

const texts = new DecodeCache(24, (bytes, start, end) => latin1Slice.call(bytes, start, end));
const keyLists = new DecodeCache(256, readKeys);

/** The error for whatever went wrong in reading a value from world PE `source`. */
export function corruptValue(source: number, cause: unknown): DistributedError {
  // A handle's own complaint, such as that it was freed, is no corruption.
  if (cause instanceof DistributedError) return cause;
  const message = `a value from PE ${source} is corrupt: ${(cause as Error).message}`;
  return new DistributedError("communication", message, { pes: [source], cause });
}

/** Reads items from `bytes`, from `at` up to `end`. */
export class Deserializer {
  // Declared only, since initializers would be a second call for each message.
  declare at: number;
  declare private readonly bytes: Uint8Array;
  declare private readonly end: number;
  declare private readonly arrival: Arrival;

  constructor(bytes: Uint8Array, at: number, end: number, arrival: Arrival) {
    this.bytes = bytes;
    this.at = at;
    this.end = end;
    this.arrival = arrival;
  }

  /** Reads one item, which must fill the range. */
  whole(): unknown {
    const value = this.item(0);
    if (this.at !== this.end) throw new Error("bytes follow its end");
    return value;
  }

  /** `depth` counts the containers around the item. */
  item(depth: number): unknown {
    const tag = this.bytes[this.skip(1)];
    if (tag < UNDEFINED) return tag;
    return tag < ARRAY ? this.primitive(tag) : this.container(tag, depth + 1);
  }

  /** Returns where the next `count` bytes start. */
  private skip(count: number): number {
    const { at } = this;
    if (at + count > this.end) throw new Error("it is cut short");
    this.at = at + count;
    return at;
  }

  private primitive(tag: number): unknown {
    const { bytes } = this;
    if (tag === LATIN1) {
      const length = bytes[this.skip(1)];
      return texts.get(bytes, this.skip(length), length);
    }
    if (tag === INT32) return int32At(bytes, this.skip(4));
    if (tag <= TRUE) return tag >= FALSE ? tag === TRUE : tag === NULL ? null : undefined;
    if (tag !== FLOAT64 && tag !== INT64) return this.longPrimitive(tag);
    const at = this.skip(8);
    wordHalves[0] = int32At(bytes, at);
    wordHalves[1] = int32At(bytes, at + 4);
    return tag === FLOAT64 ? wordAsFloat[0] : wordAsBigInt[0];
  }

  private longPrimitive(tag: number): string | bigint {
    if (tag === wire.BIGINT) return this.flag() ? -BigInt(`0x${this.string()}`) : BigInt(`0x${this.string()}`);
    const raw = this.raw();
    return tag === wire.UTF8 ? utf8Decoder.decode(raw) : ucs2Slice.call(raw, 0, raw.length);
  }

  private container(tag: number, depth: number): unknown {
    if (depth > MAX_DEPTH) throw new Error("it nests too deeply");
    if (tag === ARRAY) return this.items(depth);
    return tag === OBJECT ? this.object(depth) : this.rareContainer(tag, depth);
  }

  private items(depth: number): unknown[] {
    const count = this.count();
    const items = new Array(count <= MAX_PRESIZED ? count : 0);
    for (let index = 0; index < count; index++) items[index] = this.item(depth);
    return items;
  }

  private object(depth: number): object {
    const { bytes } = this;
    const head = this.skip(2);
    const size = bytes[head] | (bytes[head + 1] << 8);
    const keys = keyLists.get(bytes, this.skip(size), size);
    const object: Record<string, unknown> = {};
    for (let index = 0; index < keys.length; index++) object[keys[index]] = this.item(depth);
    return object;
  }

  private rareContainer(tag: number, depth: number): object {
    switch (tag) {
      case wire.PAIRS:
        return this.pairs({}, depth);
      case wire.DICTIONARY:
        return this.pairs(Object.create(null), depth);
      case wire.MAP: {
        const map = new Map();
        for (let left = this.count(); left > 0; left -= 2) map.set(this.item(depth), this.item(depth));
        return map;
      }
      case wire.SET:
        return new Set(this.items(depth));
      case wire.DATE:
        return new Date(this.number());
      case wire.BINARY:
        return this.pairs(this.binary(), depth);
      case wire.ERROR:
        return this.error(depth);
      case wire.HANDLE:
        return this.handle();
      default:
        throw new Error(`there is no tag ${tag}`);
    }
  }

  private pairs(object: object, depth: number): object {
    for (let left = this.count(); left > 0; left--) {
      const key = this.string();
      // Assigning is quicker, and the same wherever no prototype has the key.
      if (key in object) defineOwn(object, key, this.item(depth));
      else (object as Record<string, unknown>)[key] = this.item(depth);
    }
    return object;
  }

  private binary(): object {
    const code = this.count();
    const type = BINARY_TYPES[code];
    if (!type || type.name === "DataView") throw new Error(`there is no array type ${code}`);
    const copy = new Uint8Array(this.raw());
    return type.name === "Uint8Array" ? copy : type.over(copy.buffer, 0, copy.length);
  }

  private error(depth: number): Error {
    const type = wire.ERROR_CLASSES[this.count()];
    if (!type) throw new Error("an error is of no known class");
    const properties = new Map<string, [enumerable: boolean, value: unknown]>();
    for (let left = this.count(); left > 0; left--) properties.set(this.string(), [this.flag(), this.item(depth)]);
    // A DOMException's code follows from the name that it is made with.
    const args =
      type === DOMException ? ["", String(properties.get("name")?.[1])] : type === AggregateError ? [[]] : [];
    const error = Reflect.construct(type, args);
    for (const [key, [enumerable, value]] of properties) defineOwn(error, key, value, enumerable);
    return error;
  }

  private handle(): object {
    const type = this.count();
    const fields: number[] = [];
    for (let left = this.count(); left > 0; left--) fields.push(this.number());
    return unpackHandle(type, fields, this.arrival);
  }

  private count(): number {
    const tag = this.bytes[this.skip(1)];
    const count = tag < UNDEFINED ? tag : tag === INT32 ? int32At(this.bytes, this.skip(4)) : -1;
    if (count < 0) throw new Error("a count is malformed");
    return count;
  }

  private raw(): Uint8Array {
    return this.bytes.subarray(this.skip(this.count()), this.at);
  }

  private flag(): boolean {
    return this.bytes[this.skip(1)] === TRUE;
  }

  private number(): number {
    const tag = this.bytes[this.skip(1)];
    if (tag >= UNDEFINED && tag !== INT32 && tag !== FLOAT64) throw new Error("a number is missing");
    return tag < UNDEFINED ? tag : (this.primitive(tag) as number);
  }

  private string(): string {
    const tag = this.bytes[this.skip(1)];
    if (tag < LATIN1 || tag > wire.UTF16) throw new Error("a string is missing");
    return this.primitive(tag) as string;
  }
}

function int32At(bytes: Uint8Array, at: number): number {
  return bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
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
