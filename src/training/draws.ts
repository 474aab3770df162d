// A step coordinator loads a batch before it knows whether the step will be taken. A sampler that counts what it deals
// says here how to take each batch back, through whatever generators the program has wrapped around it.
import type { AsyncLocalStorage } from "node:async_hooks";

/** Made at first use, as its module takes a millisecond to load. */
let current: AsyncLocalStorage<Draws> | undefined;

/** What one loader has drawn for a step that has not been admitted yet. */
export class Draws {
  /** Whether the loader has been asked for a batch, and has not answered yet. */
  loading = false;
  /** Undefined once the epoch has ended. */
  #undoings: (() => void)[] | undefined = [];

  /**
   * Call before drawing. False means that the loader's epoch has ended while it was loading, and that it must not draw.
   * Outside a coordinator's loader it does nothing.
   */
  static record(undo: () => void): boolean {
    const draws = current?.getStore();
    if (!draws) return true;
    draws.#undoings?.push(undo);
    return draws.#undoings !== undefined || !draws.loading;
  }

  /** Collects the draws of `load`, including those after an `await`. */
  async during<T>(load: () => Promise<T>): Promise<T> {
    current ??= new (require("node:async_hooks") as typeof import("node:async_hooks")).AsyncLocalStorage();
    this.loading = true;
    try {
      return await current.run(this, load);
    } finally {
      this.loading = false;
    }
  }

  keep(): void {
    this.#undoings = [];
  }

  /** Takes back those that were not kept. */
  close(): void {
    for (const undo of this.#undoings?.reverse() ?? []) undo();
    this.#undoings = undefined;
  }
}
