// A write to memory gives no sign of which element it changed, so a PE with `waitUntil`s on many ranges would have to
// search them all. Such a PE asks the writers of its host to log the range of each write in its control area, much as
// a garbage collector's write barrier fills a store buffer. Each write then costs both sides constant time.
//
// An entry is only a hint of where to look first. The search goes on, and finds what the log misses: entries that were
// overwritten or read too early, writes to `local`, and writes through the fabric.
import type { Runtime } from "../runtime/runtime.ts";
import { readFlag } from "./atomics.ts";

// Indices in a control area's words: the flag that asks for the log, the count of entries so far, and the entries.
const LOGGING = 132 / 4;
const COUNT = 12288 / 4;
const ENTRIES = COUNT + 16;
const CAPACITY = 512;
/** A pass of the progress engine searches about this many ranges anyway. */
const FEW_RANGES = 2;

/** How many elements of a region are compared, and logged, as one. */
export const RANGE_ELEMENTS = 2048;

/** A 32-bit hash of the range that holds an element. `region` is a number that all PEs have for the region. */
export function rangeTag(region: number, offset: number): number {
  return (Math.imul(region, 0x9e3779b1) + Math.floor(offset / RANGE_ELEMENTS)) | 0;
}

/** Call after writing to the memory of the PE whose control area this is. */
export function logWrite(control: Int32Array, region: number, offset: number): void {
  if (readFlag(control, LOGGING) !== 0) append(control, rangeTag(region, offset));
}

function append(control: Int32Array, tag: number): void {
  Atomics.store(control, ENTRIES + (Atomics.add(control, COUNT, 1) & (CAPACITY - 1)), tag);
}

/** The reading end of this PE's log, which turns entries into the watched ranges that they name. */
export class WriteLog<Range> {
  readonly #runtime: Runtime;
  readonly #control: Int32Array;
  readonly #ranges = new Map<number, Range>();
  #read = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#control = new Int32Array(runtime.localPeers.control(runtime.pe).watching.buffer);
  }

  add(tag: number, range: Range): void {
    if (this.#ranges.set(tag, range).size === FEW_RANGES + 1) Atomics.store(this.#control, LOGGING, 1);
  }

  delete(tag: number, range: Range): void {
    if (this.#ranges.get(tag) !== range || this.#runtime.ended) return;
    this.#ranges.delete(tag);
    if (this.#ranges.size === FEW_RANGES) Atomics.store(this.#control, LOGGING, 0);
  }

  /** The watched ranges that have been written to since the last call, if any. */
  take(): Set<Range> | undefined {
    if (this.#ranges.size <= FEW_RANGES) return undefined;
    const count = Atomics.load(this.#control, COUNT);
    let written: Set<Range> | undefined;
    for (let age = Math.min((count - this.#read) >>> 0, CAPACITY); age > 0; age--) {
      const range = this.#ranges.get(Atomics.load(this.#control, ENTRIES + ((count - age) & (CAPACITY - 1))));
      if (range) written = (written ?? new Set()).add(range);
    }
    this.#read = count;
    return written;
  }
}
