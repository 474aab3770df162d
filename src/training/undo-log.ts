// A step coordinator loads a batch before it knows whether the step will be taken. A sampler that counts its batches
// logs here how to take each one back. Async context finds the log through any generators that wrap the sampler.
import type { AsyncLocalStorage } from "node:async_hooks";

/** Made at first use, as its module takes a millisecond to load. */
let current: AsyncLocalStorage<UndoLog> | undefined;

/** How to undo what one loader has drawn for a step that has not been admitted yet. */
export class UndoLog {
  /** Whether the loader has been asked for a batch, and has not answered yet. */
  loading = false;
  /** Undefined once the epoch has ended. */
  #undos: (() => void)[] | undefined = [];

  /**
   * Call before drawing. False means that the loader's epoch has ended while it was loading, and that it must not draw.
   * Outside a coordinator's loader it does nothing.
   */
  static record(undo: () => void): boolean {
    const log = current?.getStore();
    if (!log) return true;
    log.#undos?.push(undo);
    return log.#undos !== undefined || !log.loading;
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
    this.#undos = [];
  }

  /** Undoes the draws since the last `keep`. */
  close(): void {
    for (const undo of this.#undos?.reverse() ?? []) undo();
    this.#undos = undefined;
  }
}
