import type { Runtime } from "./runtime.ts";
import type { Stall, Wait } from "./stalls.ts";

interface Watcher extends Wait {
  /** True once it has settled. */
  check(): boolean;
  watch?: () => boolean;
}

/** Conditions on this PE's memory or state, which the pump tests in every pass. */
export class Watchers {
  readonly #runtime: Runtime;
  readonly #all = new Set<Watcher>();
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

  /**
   * Resolves to the first result of `test` that is not undefined, or rejects with what it throws. A test of memory
   * needs `watch`, which asks to be woken by a change, or returns false if the test would pass now.
   */
  until<T>(test: () => T | undefined, describe: () => Stall, watch?: () => boolean): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#runtime.assertLive();
      const fail = (error: unknown) => {
        this.#all.delete(watcher);
        reject(error);
      };
      const check = () => {
        try {
          const value = test();
          if (value === undefined) return false;
          this.#all.delete(watcher);
          resolve(value);
        } catch (error) {
          fail(error);
        }
        return true;
      };
      const watcher: Watcher = { check, describe, fail, watch };
      this.#all.add(watcher);
      this.#runtime.pump.kick();
    });
  }

  /** Waits for a promise, with the stall reports and the time-out of `until`. */
  async during(promise: Promise<void>, describe: () => Stall): Promise<void> {
    this.#runtime.assertLive();
    const outcome = Promise.withResolvers<void>();
    const wait: Wait = { describe, fail: outcome.reject };
    promise.then(outcome.resolve, outcome.reject);
    this.#promised.add(wait);
    // The pump decides whether the process stays alive.
    this.#runtime.pump.kick();
    try {
      await outcome.promise;
    } finally {
      this.#promised.delete(wait);
      this.#runtime.pump.kick();
    }
  }

  /** Call after changing, outside the pump, what a test may read. */
  recheck(): void {
    if (this.#all.size > 0) this.#runtime.pump.kick();
  }

  /** Call just before sleeping. False if there is no need to sleep. */
  watchMemory(): boolean {
    return this.#all.values().every((watcher) => watcher.watch?.() ?? true);
  }

  /** True if any settled. */
  check(): boolean {
    let any = false;
    for (const watcher of this.#all) any = watcher.check() || any;
    return any;
  }
}
