import { MemoryWatches } from "./memory-watches.ts";
import type { Runtime } from "./runtime.ts";
import type { Stall, Wait } from "./stalls.ts";

interface Watcher extends Wait {
  /** True once it has settled. */
  check(): boolean;
}

/** Conditions on this PE's memory or state, which the progress engine tests in its passes. */
export class Watchers {
  readonly #runtime: Runtime;
  readonly memory = new MemoryWatches();
  /** Those of `until`. */
  readonly #tested = new Set<Watcher>();
  /** Those of `until` and of `add`. */
  readonly #all = new Set<Wait>();
  /** Those of `during`, which need no tests. */
  readonly #promised = new Set<Wait>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    for (const waits of [this.#all, this.#promised]) {
      runtime.stalls.addSource(() => waits);
      runtime.onEnd((reason) => {
        for (const wait of waits) wait.fail(reason);
      });
    }
  }

  get waiting(): boolean {
    return this.#all.size + this.#promised.size > 0;
  }

  get size(): number {
    return this.#all.size;
  }

  /** The waits on memory, and those of `until`, that have not settled. */
  get pending(): ReadonlySet<Wait> {
    return this.#all;
  }

  /** Gives a wait on memory its stall reports and its time-out, until `delete`. */
  add(wait: Wait): void {
    this.#all.add(wait);
    this.#runtime.progress.kick();
  }

  delete(wait: Wait): void {
    this.#all.delete(wait);
    this.#tested.delete(wait as Watcher);
  }

  /** Resolves to the first result of `test` that is not undefined, or rejects with what it throws. */
  until<T>(test: () => T | undefined, describe: () => Stall): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#runtime.assertLive();
      const fail = (error: unknown) => {
        this.delete(watcher);
        reject(error);
      };
      const check = () => {
        try {
          const value = test();
          if (value === undefined) return false;
          this.delete(watcher);
          resolve(value);
        } catch (error) {
          fail(error);
        }
        return true;
      };
      const watcher: Watcher = { check, describe, fail };
      this.#tested.add(watcher);
      this.add(watcher);
    });
  }

  /** Waits for a promise, with the stall reports and the time-out of `until`. */
  async during(promise: Promise<void>, describe: () => Stall): Promise<void> {
    this.#runtime.assertLive();
    const outcome = Promise.withResolvers<void>();
    const wait: Wait = { describe, fail: outcome.reject };
    promise.then(outcome.resolve, outcome.reject);
    this.#promised.add(wait);
    // The progress engine decides whether the process stays alive.
    this.#runtime.progress.kick();
    try {
      await outcome.promise;
    } finally {
      this.#promised.delete(wait);
      this.#runtime.progress.kick();
    }
  }

  /** Call after changing, outside the progress engine, what a test may read. */
  recheck(): void {
    if (this.#all.size > 0) this.#runtime.progress.kick();
  }

  /** Call just before sleeping. False if there is no need to sleep. */
  watchMemory(): boolean {
    return this.memory.watchAll();
  }

  /** True if any settled. */
  check(): boolean {
    let any = this.memory.check();
    for (const watcher of this.#tested) any = watcher.check() || any;
    return any;
  }
}
