// Finds the `waitUntil`s that writes have satisfied. The awaited elements are compared with a copy, a range at a time,
// and only the conditions on those that differ are tested. The write log says where to look first.
import type { Elements, ElementType } from "../base/dtype.ts";
import type { Handle } from "../messages/handle.ts";
import { native } from "../native/index.ts";
import type { MemoryWatch } from "../runtime/memory-watches.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import type { Watchers } from "../runtime/watchers.ts";
import { loadElement } from "./atomics.ts";
import { type Condition, Conditions, holds, type Scalar } from "./conditions.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison } from "./region-types.ts";
import { type LoggedRange, RANGE_ELEMENTS, rangeTag, WriteLog } from "./write-log.ts";

/** Where `native.refreshElements` leaves the indices of the elements that differed. */
const changed = new Uint16Array(RANGE_ELEMENTS);
/** By handle, since a wait ends with the handle that it was made on, and then by the range's number. */
const ranges = new WeakMap<Handle<RegionMemory>, Map<number, WatchedRange>>();
const logs = new WeakMap<Runtime, WriteLog>();

class ElementWait implements Condition, Wait {
  position = 0;
  since: number | undefined;
  warned = false;

  constructor(
    private readonly range: WatchedRange,
    readonly offset: number,
    readonly test: Comparison,
    readonly operand: Scalar,
    readonly resolve: (element: Scalar) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  describe(): Stall {
    const { range, offset, test, operand } = this;
    return {
      text: `waitUntil waits for element ${offset}, now ${range.lastSeen(offset)}, to be ${test} ${operand}`,
      pes: [],
    };
  }

  fail(error: unknown): void {
    this.range.delete(this);
    this.reject(error);
  }
}

/** The waits on one aligned range of a region. While all are on one element, it watches only that. */
export class WatchedRange implements MemoryWatch, LoggedRange {
  previous: MemoryWatch = this;
  next: MemoryWatch = this;
  readonly #handle: Handle<RegionMemory>;
  readonly #watchers: Watchers;
  readonly #type: ElementType;
  readonly #log: WriteLog;
  readonly #tag: number;
  readonly #waits = new Set<ElementWait>();
  /** By offset in the region. */
  readonly #conditions = new Map<number, Conditions<ElementWait>>();
  #begin: number;
  #view: Elements;
  /** The values that the conditions were last tested on. */
  #seen: Elements;

  static of(handle: Handle<RegionMemory>, offset: number): WatchedRange {
    const byNumber = ranges.getOrInsertComputed(handle, () => new Map());
    return byNumber.getOrInsertComputed(Math.floor(offset / RANGE_ELEMENTS), () => new WatchedRange(handle, offset));
  }

  private constructor(handle: Handle<RegionMemory>, offset: number) {
    const memory = handle.object.resource;
    this.#handle = handle;
    this.#watchers = memory.team.runtime.watchers;
    this.#type = memory.type;
    this.#log = logs.getOrInsertComputed(memory.team.runtime, (runtime) => new WriteLog(runtime));
    this.#tag = rangeTag(memory.logName, offset);
    this.#begin = offset;
    this.#view = memory.localView(offset, 1);
    this.#seen = this.#view.slice();
    this.#watchers.memory.add(this);
    this.#log.add(this.#tag, this);
  }

  lastSeen(offset: number): Scalar {
    return this.#seen[offset - this.#begin];
  }

  add(
    offset: number,
    test: Comparison,
    operand: Scalar,
    resolve: (element: Scalar) => void,
    reject: (error: unknown) => void,
  ): void {
    const wait = new ElementWait(this, offset, test, operand, resolve, reject);
    if (this.lastSeen(offset) === undefined) this.#widen();
    this.#waits.add(wait);
    this.#conditions.getOrInsertComputed(offset, () => new Conditions()).add(wait);
    this.#watchers.add(wait);
    // A copy that meets the condition is out of date, and would hide the element's return to that value.
    if (!holds(wait, this.lastSeen(offset))) return;
    this.#refreshOne(offset - this.#begin);
    this.#settleAt(offset);
  }

  /** Does nothing the second time. */
  delete(wait: ElementWait): void {
    if (!this.#waits.delete(wait)) return;
    this.#watchers.delete(wait);
    const conditions = this.#conditions.get(wait.offset) as Conditions<ElementWait>;
    conditions.delete(wait);
    if (conditions.size === 0) this.#conditions.delete(wait.offset);
    if (this.#waits.size > 0) return;
    this.#watchers.memory.delete(this);
    this.#log.delete(this.#tag, this);
    ranges.get(this.#handle)?.delete(Math.floor(this.#begin / RANGE_ELEMENTS));
  }

  /** Whichever range is checked replays the write log first, so that the progress engine need not know of the log. */
  check(): boolean {
    return this.#log.replay() || this.compare();
  }

  compare(index?: number): boolean {
    const before = this.#waits.size;
    const only = this.#seen.length === 1 ? 0 : index;
    try {
      if (only === undefined) {
        const count = native.refreshElements(this.#liveView(), this.#seen, changed);
        for (let at = 0; at < count; at++) this.#settleAt(this.#begin + changed[at]);
      } else if (only < this.#seen.length && this.#refreshOne(only)) this.#settleAt(this.#begin + only);
    } catch (error) {
      for (const wait of this.#waits) wait.fail(error);
    }
    return this.#waits.size < before;
  }

  watch(): void {
    native.watchElements(this.#view, this.#seen);
  }

  /** Brings one element of the copy up to date. True if it differed. */
  #refreshOne(index: number): boolean {
    const [view, seen] = [this.#liveView(), this.#seen];
    const value = loadElement(view, index, this.#type);
    // A NaN's bits would not survive as a number.
    if (value === undefined || Number.isNaN(value)) {
      return native.refreshElements(view.subarray(index, index + 1), seen.subarray(index, index + 1), changed) > 0;
    }
    if (Object.is(value, seen[index])) return false;
    seen[index] = value;
    return true;
  }

  /** Throws if the handle has been released. */
  #liveView(): Elements {
    if (!this.#handle.live || this.#view.length === 0) {
      this.#view = this.#handle.object.resource.localView(this.#begin, this.#seen.length);
    }
    return this.#view;
  }

  #settleAt(offset: number): void {
    const value = this.lastSeen(offset);
    this.#conditions.get(offset)?.settleFor(value, (wait) => {
      this.delete(wait);
      wait.resolve(value);
    });
  }

  /** Goes from watching one element to watching its whole range. */
  #widen(): void {
    const memory = this.#handle.object.resource;
    const begin = this.#begin - (this.#begin % RANGE_ELEMENTS);
    this.#view = memory.localView(begin, Math.min(RANGE_ELEMENTS, memory.length - begin));
    const seen = this.#view.slice();
    seen.set(this.#seen as never, this.#begin - begin);
    this.#seen = seen;
    this.#begin = begin;
  }
}
