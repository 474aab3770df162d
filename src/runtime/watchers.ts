import type { Lifetime } from "./lifetime.ts";
import { MemoryWatches } from "./memory-watches.ts";
import type { Scheduler } from "./scheduler.ts";
import type { Stall, StallTimer, Wait } from "./stalls.ts";

interface Watcher extends Wait {
  /** True once it has settled. */
  check(): boolean;
}

/** Conditions on this PE's memory or state, which the progress engine tests in its passes. */
export class Watchers {
  readonly #lifetime: Lifetime;
  readonly #scheduler: Scheduler;
  readonly memory = new MemoryWatches();
  /** The waits of `until`, whose tests run in each pass. */
  readonly #tested = new Set<Watcher>();
  /** The waits of `until` and of `add`. */
  readonly #all = new Set<Wait>();
  /** The waits of `during`, which need no tests. */
  readonly #promised = new Set<Wait>();

  constructor(lifetime: Lifetime, scheduler: Scheduler, stalls: StallTimer) {
    this.#lifetime = lifetime;
    this.#scheduler = scheduler;
    for (const waits of [this.#all, this.#promised]) {
      stalls.addSource(() => waits);
      lifetime.onEnd((reason) => {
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
    this.#scheduler.kick();
  }

  delete(wait: Wait): void {
    this.#all.delete(wait);
    this.#tested.delete(wait as Watcher);
  }

  /** Resolves to the first result of `test` that is not undefined, or rejects with what it throws. */
  until<T>(test: () => T | undefined, describe: () => Stall): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#lifetime.assertLive();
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
    this.#lifetime.assertLive();
    const outcome = Promise.withResolvers<void>();
    const wait: Wait = { describe, fail: outcome.reject };
    promise.then(outcome.resolve, outcome.reject);
    this.#promised.add(wait);
    // The progress engine decides, as it next goes to sleep, whether the process stays alive.
    this.#scheduler.kick();
    try {
      await outcome.promise;
    } finally {
      this.#promised.delete(wait);
      this.#scheduler.kick();
    }
  }

  /** Call after changing, outside the progress engine, what a test may read. */
  recheck(): void {
    if (this.#all.size > 0) this.#scheduler.kick();
  }

  /** True if any settled. */
  check(): boolean {
    let any = this.memory.check();
    for (const watcher of this.#tested) any = watcher.check() || any;
    return any;
  }
}
