import { DistributedError } from "../base/errors.ts";
import type { Arrival } from "../codec/index.ts";
import { HandleCount } from "./local-handles.ts";
import type { Resource, SharedObject } from "./shared-object.ts";

/** What a released handle has in place of its object's count. */
const RELEASED = new HandleCount(false);

/** One counted reference to a shared object: what the program's regions, arrays and Darcs are built on. */
export class Handle<R extends Resource> {
  readonly #object: SharedObject<R>;
  readonly #noun: string;
  readonly #handlersBefore: number;
  #count: HandleCount;
  #disposed = false;

  /** `noun` is for errors: "region". */
  constructor(object: SharedObject<R>, noun: string) {
    this.#object = object;
    this.#noun = noun;
    this.#handlersBefore = object.team.runtime.handlersDefined;
    this.#count = object.local.retain();
  }

  get live(): boolean {
    return this.#count.usable;
  }

  /** Throws if this handle was released, the object freed, or the world has ended. */
  get object(): SharedObject<R> {
    if (this.live) return this.#object;
    this.#object.team.assertLive();
    if (this.#count.handles > 0) throw new DistributedError("runtime", `this ${this.#noun} has been freed`);
    const hint =
      this.#count === RELEASED
        ? "A handler must clone() a handle in its arguments to keep it."
        : "Its `using` scope has ended. Declare it with `const`, or define the handlers that use it within that scope.";
    throw new DistributedError("runtime", `this handle to a ${this.#noun} has been released. ${hint}`);
  }

  /** Does nothing the second time. */
  release(): void {
    const count = this.#count;
    if (count.handles === 0) return;
    this.#count = RELEASED;
    this.#object.local.release(count, this.#disposed);
    // A sleeping `waitUntil` on this handle must now reject.
    this.#object.team.runtime.watchers.recheck();
  }

  /**
   * The end of a `using` scope. The handle stays usable, as handlers may close over it, and goes when it is garbage.
   * It may be released sooner only if no handler was defined while it was in scope.
   */
  dispose(): void {
    const object = this.#object;
    if (this.#disposed || !this.live || this.#handlersBefore !== object.team.runtime.handlersDefined) return;
    this.#disposed = true;
    this.#count.disposed++;
    if (object.resource.finalize) object.table.releaseAtBarrier(object);
  }
}

/** Lists a handle that has just been deserialized among those that its receiver only borrows. */
export function lend<H extends { release(): void }>(object: SharedObject<Resource>, handle: H, arrival: Arrival): H {
  arrival.borrowed?.push({ release: () => object.local.releaseSparingViews(handle) });
  return handle;
}
