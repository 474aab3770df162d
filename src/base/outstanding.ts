import { Queue } from "./queue.ts";

/** The work that was begun between two waits. */
export interface Cohort {
  left: number;
  resolve?: () => void;
}

/** Unfinished work. A wait covers only what was begun before it, and costs the same however much that is. */
export class Outstanding {
  count = 0;
  #open: Cohort = { left: 0 };
  readonly #awaited = new Queue<Cohort>();
  #latest: Promise<void> | undefined;

  /** Counts one piece of work. Pass the result to `end` when it has finished. */
  begin(): Cohort {
    this.count++;
    this.#open.left++;
    return this.#open;
  }

  end(cohort: Cohort): void {
    this.count--;
    cohort.left--;
    while (this.#awaited.first?.left === 0) this.#awaited.shift()?.resolve?.();
  }

  /** Resolves when all that has been begun so far has ended; undefined if it has. */
  wait(): Promise<void> | undefined {
    if (this.count === 0) return undefined;
    if (this.#open.left > 0) {
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#open.resolve = resolve;
      this.#awaited.push(this.#open);
      this.#open = { left: 0 };
      this.#latest = promise;
    }
    return this.#latest;
  }
}
