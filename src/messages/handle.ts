import { DistributedError } from "../base/errors.ts";
import type { Arrival, Borrowed } from "../codec/index.ts";
import { type Anchor, RELEASED } from "./anchor.ts";
import type { Resource, SharedObject } from "./shared-object.ts";

/** One hold on a shared object: what regions, arrays and Darcs are built on. */
export class Handle<R extends Resource> {
  readonly #object: SharedObject<R>;
  readonly #noun: string;
  readonly #handlersBefore: number;
  #anchor: Anchor;
  #disposed = false;

  /** `noun` is for errors: "region". */
  constructor(object: SharedObject<R>, noun: string) {
    this.#object = object;
    this.#noun = noun;
    this.#handlersBefore = object.team.runtime.handlersDefined;
    this.#anchor = object.retain();
  }

  get live(): boolean {
    return this.#anchor.usable;
  }

  /** Throws if this handle was released, the object freed, or the world has ended. */
  get object(): SharedObject<R> {
    if (this.live) return this.#object;
    this.#object.team.assertLive();
    const fate =
      this.#anchor.handles === 0
        ? `this handle to a ${this.#noun} has been released. A handler must clone() a handle in its arguments to keep it.`
        : `this ${this.#noun} has been freed`;
    throw new DistributedError("runtime", fate);
  }

  /** Does nothing the second time. */
  release(): void {
    const anchor = this.#anchor;
    if (anchor.handles === 0) return;
    this.#anchor = RELEASED;
    this.#object.release(anchor, this.#disposed);
  }

  /**
   * The end of a `using` scope. The handle stays usable, as handlers may close over it, and goes when it is garbage.
   * It may be taken sooner only if no handler was defined while it was in scope.
   */
  dispose(): void {
    if (this.#disposed || !this.live || this.#handlersBefore !== this.#object.team.runtime.handlersDefined) return;
    this.#disposed = true;
    this.#object.dispose(this.#anchor);
  }
}

/** For unpacking: lists the handle, for whoever may have to give it back. */
export function lend<H extends { release(): void }>(object: SharedObject<Resource>, handle: H, arrival: Arrival): H {
  arrival.borrowed?.push({
    release() {
      object.holdForViews();
      handle.release();
    },
  });
  return handle;
}

/** Releases handles that arrived, and empties the list. */
export function giveBack(handles: Borrowed[]): void {
  for (const handle of handles.splice(0)) handle.release();
}
