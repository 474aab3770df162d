// Run-length compression of a stream of objects that have the same keys and no handles. The first object is in the wire
// format, padded to 8 bytes. Each later one is a word for each value: a number as its f64, and anything else as a NaN
// with a code in its low half:
//   above 0   the size in bytes of an item in the wire format, which follows, padded
//   REPEAT    the string that was last written out under this key, after the first object
//   below 0   the complement of an index into CONSTANTS
import { corruptValue, Deserializer } from "./deserializer.ts";
import type { Handle } from "./handles.ts";
import { MAX_LOOPED, writeLatin1 } from "./output.ts";
import { Serializer } from "./serializer.ts";
import { LATIN1, MAX_DEPTH, OBJECT } from "./wire.ts";

const GAVE_UP = -1;
const NAN_HIGH_HALF = 0x7ff80000;
const REPEAT = 0;
/** `writeOther` spells out these indices, as a search is slower. */
const CONSTANTS: readonly unknown[] = [undefined, null, false, true];

const isOwn = Object.prototype.hasOwnProperty;

/** Throws rather than run user code or pack a handle, since the object may yet have to be serialized alone. */
class FieldSerializer extends Serializer {
  protected override beforeUserCode(): void {
    throw GAVE_UP;
  }

  protected override handle(_: Handle): void {
    throw GAVE_UP;
  }

  protected override container(value: object): void {
    // The object that holds this field takes up one level.
    if (this.frame?.depth === MAX_DEPTH - 1) throw GAVE_UP;
    super.container(value);
  }
}

const fields = new FieldSerializer();

/** Three views of one buffer. */
export interface Words {
  readonly bytes: Uint8Array;
  readonly i32: Int32Array;
  readonly f64: Float64Array;
}

/** Writes the objects that follow the first. Each is the result of `plainCopy`, and offsets count words. */
export class RunWriter {
  private readonly strings: string[] = [];

  private constructor(private readonly keys: readonly string[]) {}

  /** Undefined if no run can follow `first`, whose serialized form begins with `tag`. */
  static after(first: object, tag: number): RunWriter | undefined {
    const keys = Object.keys(first);
    return tag === OBJECT && keys.length > 0 ? new RunWriter(keys) : undefined;
  }

  /** Returns the end offset; or `GAVE_UP`, which ends the run, if the object is unlike the first or does not fit. */
  write(object: object, out: Words, start: number): number {
    const { keys } = this;
    const { f64 } = out;
    let at = start;
    let index = 0;
    for (const key in object) {
      if (index === keys.length || key !== keys[index] || !isOwn.call(object, key) || at >= f64.length) return GAVE_UP;
      const value = (object as Record<string, unknown>)[key];
      if (typeof value === "number" && !Number.isNaN(value)) f64[at++] = value;
      else at = this.writeOther(value, index, out, at);
      if (at === GAVE_UP) return GAVE_UP;
      index++;
    }
    return index === keys.length ? at : GAVE_UP;
  }

  private writeOther(value: unknown, index: number, out: Words, at: number): number {
    if (typeof value === "string") {
      if (value === this.strings[index]) return writeCode(REPEAT, out, at);
      this.strings[index] = value;
    } else if (typeof value === "boolean") return writeCode(value ? ~3 : ~2, out, at);
    else if (value === undefined || value === null) return writeCode(value === null ? ~1 : ~0, out, at);
    const start = 8 * (at + 1);
    const end = writeItem(value, out.bytes, start);
    return end === GAVE_UP ? GAVE_UP : writeCode(end - start, out, at) + ((end - start + 7) >> 3);
  }
}

function writeCode(code: number, { i32 }: Words, at: number): number {
  i32[2 * at] = code;
  i32[2 * at + 1] = NAN_HIGH_HALF;
  return at + 1;
}

/** Returns the end offset in bytes, or GAVE_UP. */
function writeItem(value: unknown, bytes: Uint8Array, start: number): number {
  if (typeof value === "string" && value.length <= MAX_LOOPED && start + 2 + value.length <= bytes.length) {
    bytes[start] = LATIN1;
    if (writeLatin1(value, bytes, start + 1)) return start + 2 + value.length;
  }
  try {
    const end = fields.run(value, [], bytes, start, "value", false);
    return typeof end === "number" ? end : GAVE_UP;
  } catch {
    // A refusal is thrown again, with its whole path, when the object is serialized alone.
    return GAVE_UP;
  }
}

/** Reads the runs in one buffer, an object at a time. Bad bytes give a communication error, and end the run. */
export class RunReader {
  private readonly arrival = { source: 0, borrowed: null, refusesHandles: true };
  /** Undefined until the first object is read. */
  private keys: readonly string[] | undefined;
  private strings: string[] = [];
  private at = 0;
  private end = 0;

  constructor(private readonly words: Words) {}

  get done(): boolean {
    return this.at === this.end;
  }

  /** The offsets count words. */
  open(source: number, start: number, end: number): void {
    this.arrival.source = source;
    this.keys = undefined;
    this.at = start;
    this.end = end;
  }

  next(): object {
    try {
      return this.keys ? this.readLater(this.keys) : this.readFirst();
    } catch (cause) {
      this.at = this.end;
      throw corruptValue(this.arrival.source, cause);
    }
  }

  private readFirst(): object {
    const { bytes } = this.words;
    const start = 8 * this.at;
    const reader = new Deserializer(bytes, start, 8 * this.end, this.arrival);
    const object = bytes[start] === OBJECT ? (reader.item(0) as object) : {};
    const keys = Object.keys(object);
    if (keys.length === 0) throw new Error("a run of objects has no keys");
    this.at = (reader.at + 7) >> 3;
    this.keys = keys;
    this.strings = [];
    return object;
  }

  private readLater(keys: readonly string[]): object {
    const { f64 } = this.words;
    const object: Record<string, unknown> = {};
    for (let index = 0; index < keys.length; index++) {
      if (this.at === this.end) throw new Error("it is cut short");
      const number = f64[this.at++];
      object[keys[index]] = Number.isNaN(number) ? this.readOther(index) : number;
    }
    return object;
  }

  private readOther(index: number): unknown {
    const code = this.words.i32[2 * this.at - 2];
    if (code > 0) return this.readItem(index, code);
    if (code === REPEAT && this.strings[index] !== undefined) return this.strings[index];
    if (code < 0 && ~code < CONSTANTS.length) return CONSTANTS[~code];
    throw new Error(`a run of objects has a stray code ${code}`);
  }

  private readItem(index: number, length: number): unknown {
    const { at } = this;
    if (length > 8 * (this.end - at)) throw new Error("it is cut short");
    this.at = at + ((length + 7) >> 3);
    const item = new Deserializer(this.words.bytes, 8 * at, 8 * at + length, this.arrival).whole();
    if (typeof item === "string") this.strings[index] = item;
    return item;
  }
}
