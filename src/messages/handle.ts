import { DistributedError } from "../base/errors.ts";
import type { Arrival } from "../codec/index.ts";
import type { Resource, SharedObject } from "./shared-object.ts";

/** One hold on a shared object: what regions, arrays and Darcs are built on. */
export class Handle<R extends Resource> {
  readonly #object: SharedObject<R>;
  readonly #noun: string;
  #released = false;

  /** `noun` is for errors: "region". */
  constructor(object: SharedObject<R>, noun: string) {
    this.#object = object;
    this.#noun = noun;
    object.retain();
  }

  get live(): boolean {
    return !this.#released && this.#object.usable;
  }

  /** Throws if this handle was released, the object freed, or the world has ended. */
  get object(): SharedObject<R> {
    if (this.live) return this.#object;
    this.#object.team.assertLive();
    const fate = this.#released
      ? `this handle to a ${this.#noun} has been released, perhaps by a top-level \`using\` as its module ended. A handler must clone() a handle to keep it, and must hold one that it returns until its reply has left.`
      : `this ${this.#noun} has been freed`;
    throw new DistributedError("runtime", fate);
  }

  /** Does nothing the second time. */
  release(): void {
    if (this.#released) return;
    this.#released = true;
    this.#object.release();
    // A sleeping `waitUntil` on this handle must now reject.
    this.#object.team.runtime.watchers.recheck();
  }
}

/** For unpacking: lists the handle, for whoever may have to give it back. */
export function lend<H extends Disposable>(handle: H, arrival: Arrival): H {
  arrival.borrowed?.push(handle);
  return handle;
}

/** Releases handles that arrived, and empties the list. */
export function giveBack(handles: Disposable[]): void {
  for (const handle of handles.splice(0)) handle[Symbol.dispose]();
}
