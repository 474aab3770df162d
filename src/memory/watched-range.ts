// A write to memory gives no sign of which element it changed. So the elements that `waitUntil` waits on are compared
// with a copy, a range at a time, and only the conditions on those that differ are tested.
import type { Elements } from "../base/dtype.ts";
import type { Handle } from "../messages/handle.ts";
import { native } from "../native/index.ts";
import type { MemoryWatch } from "../runtime/memory-watches.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import type { Watchers } from "../runtime/watchers.ts";
import { type Condition, Conditions, holds, type Scalar } from "./conditions.ts";
import { fence } from "./fence.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison } from "./region-types.ts";

const RANGE_ELEMENTS = 2048;
const changed = new Uint16Array(RANGE_ELEMENTS);
/** By handle, since a wait ends with the handle that it was made on, and then by the range's number. */
const ranges = new WeakMap<Handle<RegionMemory>, Map<number, WatchedRange>>();

/** Copies the elements that differ to `seen`. Returns their count, and leaves their indices in `changed`. */
function refresh(view: Elements, seen: Elements): number {
  const first = view[0];
  // One element is not worth a native call, unless it is a NaN, whose bits would not survive as a number.
  if (view.length > 1 || Number.isNaN(first)) return native.refreshElements(view, seen, changed);
  fence();
  if (Object.is(first, seen[0])) return 0;
  seen[0] = first;
  changed[0] = 0;
  return 1;
}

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
export class WatchedRange implements MemoryWatch {
  previous: MemoryWatch = this;
  next: MemoryWatch = this;
  readonly #handle: Handle<RegionMemory>;
  readonly #watchers: Watchers;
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
    this.#begin = offset;
    this.#view = memory.localView(offset, 1);
    this.#seen = this.#view.slice();
    this.#watchers.memory.add(this);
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
    // If the copy is old, the element could return to that value unnoticed, so the wait starts from a fresh one.
    const index = offset - this.#begin;
    if (!holds(wait, this.#seen[index])) return;
    refresh(this.#liveView().subarray(index, index + 1), this.#seen.subarray(index, index + 1));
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
    ranges.get(this.#handle)?.delete(Math.floor(this.#begin / RANGE_ELEMENTS));
  }

  check(): boolean {
    const before = this.#waits.size;
    try {
      const count = refresh(this.#liveView(), this.#seen);
      for (let index = 0; index < count; index++) this.#settleAt(this.#begin + changed[index]);
    } catch (error) {
      for (const wait of this.#waits) wait.fail(error);
    }
    return this.#waits.size < before;
  }

  watch(): void {
    native.watchElements(this.#view, this.#seen);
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
