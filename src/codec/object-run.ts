// A run of objects with the same keys and no handles. The first is in the compact form, padded to 8 bytes. Each later
// one is a word for each value: a number as its f64, and anything else as a NaN with a code in its low half.
//   above 0   the bytes of a compact item that follows, padded
//   REPEAT    the string that was last written out under this key, after the first object
//   below 0   the complement of an index into CONSTANTS
import { last, readCompact, readContainer } from "./compact-read.ts";
import { GAVE_UP, OBJECT, writeItem } from "./compact-write.ts";
import { blame } from "./corrupt.ts";
import type { HandleRef } from "./handles.ts";

const NAN_HIGH_HALF = 0x7ff80000;
const REPEAT = 0;
/** The writer spells out their indices, as a search is slower. */
const CONSTANTS: readonly unknown[] = [undefined, null, false, true];

const isOwn = Object.prototype.hasOwnProperty;

/** Empty between items. */
const strayParcels: HandleRef[] = [];

/** Three views of one buffer, which holds less than MAX_COMPACT_BYTES if it is written to. */
export interface Words {
  readonly bytes: Uint8Array;
  readonly i32: Int32Array;
  readonly f64: Float64Array;
}

/** Writes the objects that follow the first. Each is the result of `plainCopy`, and offsets count words. */
export class RunWriter {
  private readonly keys: readonly string[];
  private readonly strings: string[] = [];

  private constructor(keys: readonly string[]) {
    this.keys = keys;
  }

  /** For an object whose encoding begins with `tag`, if others can follow it. */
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
    return writeOut(value, out, at);
  }
}

function writeCode(code: number, { i32 }: Words, at: number): number {
  i32[2 * at] = code;
  i32[2 * at + 1] = NAN_HIGH_HALF;
  return at + 1;
}

function writeOut(value: unknown, out: Words, at: number): number {
  const start = 8 * (at + 1);
  let end = GAVE_UP;
  try {
    end = writeItem(value, strayParcels, out.bytes, start, out.bytes.length, 1);
  } catch {
    // A handle refused to travel. The run must end, and the handle throws again when the object is encoded alone.
  }
  if (strayParcels.length > 0) strayParcels.length = 0;
  else if (end !== GAVE_UP) return writeCode(end - start, out, at) + ((end - start + 7) >> 3);
  return GAVE_UP;
}

/** Reads the runs in one buffer, an object at a time. Bad bytes give a communication error, and end the run. */
export class RunReader {
  private readonly words: Words;
  private readonly arrival = { source: 0, borrowed: null, refusesHandles: true };
  /** Undefined until the first object is read. */
  private keys: readonly string[] | undefined;
  private strings: string[] = [];
  private at = 0;
  private end = 0;

  constructor(words: Words) {
    this.words = words;
  }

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
      throw blame(this.arrival.source, cause);
    }
  }

  private readFirst(): object {
    const { bytes } = this.words;
    const start = 8 * this.at;
    const object =
      bytes[start] === OBJECT ? (readContainer(bytes, start, 8 * this.end, 0, this.arrival) as object) : {};
    const keys = Object.keys(object);
    if (keys.length === 0) throw new Error("a run of objects has no keys");
    this.at = (last.end + 7) >> 3;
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
    if (code > 0) return this.readOut(index, code);
    if (code === REPEAT && this.strings[index] !== undefined) return this.strings[index];
    if (code < 0 && ~code < CONSTANTS.length) return CONSTANTS[~code];
    throw new Error(`a run of objects has a stray code ${code}`);
  }

  private readOut(index: number, length: number): unknown {
    const { at } = this;
    if (length > 8 * (this.end - at)) throw new Error("it is cut short");
    this.at = at + ((length + 7) >> 3);
    const item = readCompact(this.words.bytes, 8 * at, 8 * at + length, this.arrival);
    if (typeof item === "string") this.strings[index] = item;
    return item;
  }
}
