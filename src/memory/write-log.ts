// A write to memory gives no sign of which element it changed, so a PE with `waitUntil`s on many ranges would have to
// search them all. Such a PE asks the writers of its host to log each write in its control area, much as a garbage
// collector's write barrier fills a store buffer. Each write then costs both sides constant time.
//
// An entry is only a hint of where to look first. The search goes on, and finds what the log misses: entries that were
// overwritten or read too early, writes to `local`, and writes through the fabric.
import { LOGGING_AT, WRITE_LOG_AT, WRITE_LOG_BYTES } from "../base/generated/control-area.ts";
import type { Runtime } from "../runtime/runtime.ts";

// Indices in a control area's words: the flag that asks for the log, the count of entries, and a ring of entries.
const LOGGING = LOGGING_AT / 4;
const COUNT = WRITE_LOG_AT / 4;
const CAPACITY = WRITE_LOG_BYTES / 8;
const ENTRIES = COUNT + CAPACITY;
/** A pass of the progress engine searches about this many ranges anyway. */
const FEW_RANGES = 2;

/** How many elements of a region are compared as one. */
export const RANGE_ELEMENTS = 2048;
// An entry is a range's tag, plus the index of the written element in the range, or plus SEVERAL.
const SEVERAL = RANGE_ELEMENTS;
const TAG_MASK = -2 * RANGE_ELEMENTS;

/** A hash of the range that holds an element. `region` is a number that all PEs have for the region. */
export function rangeTag(region: number, offset: number): number {
  return (Math.imul(region, 0x9e3779b1) + 2 * (offset - (offset % RANGE_ELEMENTS))) & TAG_MASK;
}

/** Call after writing `length` elements to the PE whose control area this is. */
export function logWrite(control: Int32Array, region: number, offset: number, length: number): void {
  // A plain read leaves the flag's cache line shared among writers. If it is stale, only a hint is lost.
  if (control[LOGGING] === 0) return;
  const entry = rangeTag(region, offset) + (length === 1 ? offset % RANGE_ELEMENTS : SEVERAL);
  Atomics.store(control, ENTRIES + (Atomics.add(control, COUNT, 1) & (CAPACITY - 1)), entry);
}

export interface LoggedRange {
  /** Looks at one element of the range, or with no index at all of them. True if any wait has settled. */
  compare(index?: number): boolean;
}

/** The reading end of this PE's log. */
export class WriteLog {
  readonly #control: Int32Array;
  readonly #ranges = new Map<number, LoggedRange>();
  #read = 0;

  constructor(private readonly runtime: Runtime) {
    this.#control = runtime.localPeers.control(runtime.pe);
  }

  add(tag: number, range: LoggedRange): void {
    if (this.#ranges.set(tag, range).size === FEW_RANGES + 1) Atomics.store(this.#control, LOGGING, 1);
  }

  delete(tag: number, range: LoggedRange): void {
    if (this.#ranges.get(tag) !== range || this.runtime.ended) return;
    this.#ranges.delete(tag);
    if (this.#ranges.size === FEW_RANGES) Atomics.store(this.#control, LOGGING, 0);
  }

  /** Compares what has been written since the last call. True if any wait has settled. */
  replay(): boolean {
    if (this.#ranges.size <= FEW_RANGES) return false;
    const count = Atomics.load(this.#control, COUNT);
    let any = false;
    for (let age = Math.min((count - this.#read) >>> 0, CAPACITY); age > 0; age--) {
      const entry = Atomics.load(this.#control, ENTRIES + ((count - age) & (CAPACITY - 1)));
      if (this.#ranges.get(entry & TAG_MASK)?.compare(entry & SEVERAL ? undefined : entry & ~TAG_MASK)) any = true;
    }
    this.#read = count;
    return any;
  }
}
