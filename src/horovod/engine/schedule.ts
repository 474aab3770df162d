// Decides when an engine's next cycle begins: after the cycle time, or with a back-off if rounds match nothing.
import { asCallback } from "../../runtime/callback.ts";

const LONGEST_RETRY_MS = 32;

export class Schedule {
  readonly #cycle: () => void;
  #state: "idle" | "cycling" | "ended" = "idle";
  #timer: Timer | undefined;
  /** When the next cycle is due, by `performance.now()`. Infinity if nothing new has been submitted. */
  #due = Infinity;
  #emptyRounds = 0;

  /** `cycle` is not called again until `finishCycle` has been. */
  constructor(cycle: () => void) {
    this.#cycle = cycle;
  }

  get idle(): boolean {
    return this.#state === "idle";
  }

  get ended(): boolean {
    return this.#state === "ended";
  }

  /** Begins a cycle no later than `time`. If that has passed, the cycle begins as soon as the caller awaits. */
  cycleBy(time: number): void {
    this.#emptyRounds = 0;
    if (time >= this.#due) return;
    this.#due = time;
    this.#beginIn(time - performance.now());
  }

  /** `progressed` says that the cycle settled an operation, and `waiting` that some are still pending. */
  finishCycle(progressed: boolean, waiting: boolean): void {
    if (this.ended) return;
    this.#state = "idle";
    this.#emptyRounds = progressed ? 0 : this.#emptyRounds + 1;
    // What was submitted during the round may have been settled in it.
    if (!waiting) this.#due = Infinity;
    else if (this.#due !== Infinity) this.#beginIn(this.#due - performance.now());
    // When all ranks wait for different things, rounds would otherwise follow each other at full speed.
    else this.#beginIn(Math.min(2 ** Math.max(this.#emptyRounds - 1, 0) - 1, LONGEST_RETRY_MS));
  }

  end(): void {
    this.#state = "ended";
    clearTimeout(this.#timer);
  }

  #beginIn(delay: number): void {
    if (!this.idle) return;
    clearTimeout(this.#timer);
    if (delay >= 0.5) this.#timer = setTimeout(this.#begin, Math.round(delay));
    else {
      this.#state = "cycling";
      (delay > 0 ? setImmediate : queueMicrotask)(this.#begin);
    }
  }

  readonly #begin = (): void => {
    if (this.ended) return;
    this.#state = "cycling";
    this.#due = Infinity;
    // A handler may have asked for this cycle, but its collectives are the engine's.
    asCallback(undefined, this.#cycle);
  };
}
