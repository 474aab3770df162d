import { checkCount } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { collective, type Steps } from "../../collectives/index.ts";
import { Handle } from "../../messages/handle.ts";
import type { SharedObject } from "../../messages/shared-object.ts";
import type { Core, Storage } from "./core.ts";

/** A range of an array, with the handle that keeps it alive: what stands behind each array that users hold. */
export class View {
  #released = false;

  /** A subarray shares its parent's handle. Every other view `owns` its handle, and releases it. */
  private constructor(
    readonly core: Core,
    private readonly handle: Handle<Storage>,
    private readonly owns: boolean,
    readonly isSubarray: boolean,
    readonly begin: number,
    readonly length: number,
  ) {}

  /** Takes a handle. Without a range it is the whole array. */
  static of(object: SharedObject<Storage>, range?: readonly number[]): View {
    const { core, layout } = object.resource;
    const [begin, length] = range ?? [0, layout.length];
    return new View(core, new Handle(object, "distributed array"), true, range !== undefined, begin, length);
  }

  /** Throws unless the view may be used now. */
  get object(): SharedObject<Storage> {
    this.core.assertUsable();
    const { object } = this.handle;
    if (this.#released) throw new DistributedError("runtime", "this subarray has been released");
    return object;
  }

  /** The core, once the view has been found usable. */
  get live(): Core {
    return this.object.resource.core;
  }

  /** A subarray's first index and length. Undefined for a whole array. */
  get range(): readonly number[] | undefined {
    return this.isSubarray ? [this.begin, this.length] : undefined;
  }

  /** `AtomicArray<u32>(8, cyclic over 2 PEs)`. */
  get title(): string {
    const { layout, team, title } = this.core;
    const range = this.isSubarray ? `, from index ${this.begin} of ${layout.length}` : "";
    return `${title}(${this.length}${range}, ${layout.name} over ${team.size} PE${team.size === 1 ? "" : "s"})`;
  }

  clone(): View {
    return View.of(this.object, this.range);
  }

  subarray(begin: number, end: number = this.length): View {
    const core = this.live;
    if (checkCount(begin, "a subarray's begin") > checkCount(end, "a subarray's end") || end > this.length) {
      throw new DistributedError("tensor", `subarray(${begin}, ${end}) is not within a length of ${this.length}`);
    }
    return new View(core, this.handle, false, true, this.begin + begin, end - begin);
  }

  release(): void {
    this.#released = true;
    this.core.batcher.cursor.endRun();
    if (this.owns) this.handle.release();
  }

  dispose(): void {
    if (this.owns) this.handle.dispose();
  }

  /** Whether an index is in range and below 2³², as nearly all are. */
  has(index: unknown): index is number {
    return typeof index === "number" && index >>> 0 === index && index < this.length;
  }

  /** Checks an index, and counts it from the start of the whole array. The caller checks `core.assertUsable`. */
  place(index: unknown): number {
    return this.has(index) && !this.#released && this.handle.live ? index + this.begin : this.#placeUnusual(index);
  }

  /** As `place`, for `length` elements. */
  placeRange(begin: number, length: number): number {
    if (checkCount(begin, "the first index") + checkCount(length, "the length") <= this.length)
      return this.begin + begin;
    throw new DistributedError(
      "tensor",
      `${length} elements from index ${begin} do not fit in a length of ${this.length}`,
    );
  }

  /** Where the view's elements start in a PE's part, and how many there are. */
  part(pe: number = this.core.team.pe): { offset: number; length: number } {
    const { layout } = this.core;
    const offset = layout.countBelow(pe, this.begin);
    return { offset, length: layout.countBelow(pe, this.begin + this.length) - offset };
  }

  /**
   * A collective on the view, which begins with a barrier and holds the array until it ends. `check` may throw, and
   * returns what else the members must agree on.
   */
  async collective<T>(name: string, check: () => string, body: (steps: Steps, view: View) => Promise<T>): Promise<T> {
    let held: View | undefined;
    const checkAll = () => {
      const rest = check();
      held = this.clone();
      const range = this.isSubarray ? ` from ${this.begin} to ${this.begin + this.length}` : "";
      return `array #${this.object.key}${range}${rest && `, ${rest}`}`;
    };
    try {
      return await collective(this.core.team, name, checkAll, async (steps) => {
        await steps.barrier();
        return body(steps, held as View);
      });
    } finally {
      held?.release();
    }
  }

  #placeUnusual(index: unknown): number {
    void this.live;
    if (!Number.isInteger(index)) throw new DistributedError("tensor", `index ${show(index)} is not an integer number`);
    if ((index as number) >= 0 && (index as number) < this.length) return (index as number) + this.begin;
    throw new DistributedError("tensor", `index ${index} is out of range for a length of ${this.length}`);
  }
}
