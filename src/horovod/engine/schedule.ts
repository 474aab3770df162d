// When an engine's next cycle begins.
import { asCallback } from "../../runtime/callback.ts";

const LONGEST_RETRY_MS = 32;

export class Schedule {
  readonly #cycle: () => void;
  #state: "idle" | "cycling" | "ended" = "idle";
  #timer: Timer | undefined;
  /** When the wait for more ends that the newest submissions belong to. */
  #due = Infinity;
  #fruitlessRounds = 0;

  /** No other `cycle` begins until it has called `finishCycle`. */
  constructor(cycle: () => void) {
    this.#cycle = cycle;
  }

  get idle(): boolean {
    return this.#state === "idle";
  }

  get ended(): boolean {
    return this.#state === "ended";
  }

  /** A time that has passed means as soon as the caller awaits. */
  cycleBy(time: number): void {
    this.#fruitlessRounds = 0;
    if (time >= this.#due) return;
    this.#due = time;
    this.#beginIn(time - performance.now());
  }

  /** `fruitful` says that it settled something, and `waiting` that something is left. */
  finishCycle(fruitful: boolean, waiting: boolean): void {
    if (this.ended) return;
    this.#state = "idle";
    this.#fruitlessRounds = fruitful ? 0 : this.#fruitlessRounds + 1;
    // What was submitted during the round may have been settled in it.
    if (!waiting) this.#due = Infinity;
    else if (this.#due !== Infinity) this.#beginIn(this.#due - performance.now());
    // When all ranks wait for different things, rounds would otherwise follow each other at full speed.
    else this.#beginIn(Math.min(2 ** Math.max(this.#fruitlessRounds - 1, 0) - 1, LONGEST_RETRY_MS));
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
