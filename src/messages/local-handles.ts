// One PE's handles to one shared object, and the three ways in which they go: by `release`, by becoming garbage, and by
// leaving their `using` scopes.
import type { Collector, Root } from "../runtime/collector.ts";

/**
 * The count of those handles. Each handle and each view of the memory refers to it strongly, and the runtime only
 * weakly, so it becomes garbage when the last of them does.
 */
export class HandleCount {
  /** The handles that have not been released, garbage or not. */
  handles = 0;
  /** How many of those have left their `using` scope. */
  disposed = 0;
  /** Whether the program has been given a view of the memory. */
  viewed = false;

  constructor(public usable: boolean) {}
}

/** Makes the buffer under a view keep its count alive. */
const countOfBuffer = new WeakMap<ArrayBufferLike, HandleCount>();

export class LocalHandles {
  /** Undefined while this PE holds no handle. */
  #root: Root<HandleCount> | undefined;
  #usable = true;
  #sparesViews = false;

  /** `bytes` is the memory that the handles keep alive. `onNone` runs whenever the last of them has gone. */
  constructor(
    private readonly collector: Collector,
    private readonly bytes: number,
    private readonly onNone: () => void,
  ) {}

  get held(): boolean {
    return this.#root !== undefined;
  }

  /** Counts a new handle, which must keep the result. */
  retain(): HandleCount {
    let count = this.#count;
    if (!count) {
      // Any earlier handles are garbage that the collector has yet to report.
      this.forget();
      count = new HandleCount(this.#usable);
      this.#root = this.collector.watch(count, this.bytes, this.#letGo);
    }
    count.handles++;
    return count;
  }

  release(count: HandleCount, wasDisposed: boolean): void {
    if (wasDisposed) count.disposed--;
    if (this.#sparesViews && count.viewed && count.handles === 1) return;
    if (--count.handles === 0) this.#letGo();
  }

  /** Releases a handle that the runtime lent. If it is the last, the views take its place until they are garbage. */
  releaseSparingViews(handle: { release(): void }): void {
    this.#sparesViews = true;
    handle.release();
    this.#sparesViews = false;
  }

  /** Makes a view keep the object, as a handle does. */
  addView({ buffer }: ArrayBufferView): void {
    const count = this.#count as HandleCount;
    count.viewed = true;
    countOfBuffer.set(buffer, count);
  }

  /** Releases all the handles if all have left their `using` scopes. */
  releaseIfDisposed(): void {
    const count = this.#count;
    if (count && count.disposed < count.handles) return;
    if (count) Object.assign(count, { handles: 0, usable: false });
    this.#letGo();
  }

  /** Exempts from `releaseIfDisposed` the handles that have left their scopes so far. */
  keepDisposed(): void {
    const count = this.#count;
    if (count?.disposed) count.disposed = Number.NEGATIVE_INFINITY;
  }

  /** Makes all handles throw, also those made later. */
  invalidate(): void {
    const count = this.#count;
    this.#usable = false;
    if (count) count.usable = false;
  }

  /** Stops tracking the handles, without a call of `onNone`. */
  forget(): void {
    if (this.#root) this.collector.forget(this.#root);
    this.#root = undefined;
  }

  get #count(): HandleCount | undefined {
    return this.#root?.target.deref();
  }

  readonly #letGo = (): void => {
    if (!this.#root) return;
    this.forget();
    this.onNone();
  };
}
