// What the optimizers of one worker hold between steps, in the form that a commit saves and a recovery restores.
import type { AnyElements } from "../base/dtype.ts";

/** `passes` and `exchanges` are the same on all the ranks of an optimizer, which would otherwise fall out of step. */
export interface OptimizerState {
  /** Passes in the open window. */
  passes: number;
  /** Exchanges so far, which decide the warm-up, the period and the random draws. */
  exchanges: number;
  /** The label of its process set, and else empty. */
  set: string;
  sums: Map<string, AnyElements>;
  residuals: Map<string, AnyElements>;
}

/** An optimizer in use. */
export interface Tracked {
  /** Its name, after the label of its process set. */
  readonly id: string;
  /** The id under which it is saved. */
  savedAs: string;
  /** Undefined once its process set has been freed. It shares its arrays with the optimizer. */
  state(): Omit<OptimizerState, "exchanges"> | undefined;
}

export class OptimizerStates {
  /** By id. Ranks that have joined count too, and so stay in step. */
  readonly #exchanges = new Map<string, number>();
  /** How often all optimizers have been told to start again from what `claim` gives them. */
  resets = 0;
  /** Orders the making and the steps of optimizers. */
  clock = 0;
  /** Restored, and not yet used by the program. */
  #unclaimed = new Map<string, OptimizerState>();
  /** By `savedAs`. Undefined before `elastic`, so that an optimizer which the program drops is collected. */
  #tracked: Map<string, Tracked> | undefined;

  startTracking(): void {
    this.#tracked ??= new Map();
  }

  /** Every optimizer goes on from its entry in `states`, or starts afresh if it has none. */
  reset(states = new Map<string, OptimizerState>()): void {
    this.resets++;
    this.#tracked?.clear();
    this.#unclaimed = states;
    this.#exchanges.clear();
    for (const [id, { exchanges }] of states) this.#exchanges.set(id, exchanges);
  }

  claim(id: string): OptimizerState | undefined {
    const state = this.#unclaimed.get(id);
    this.#unclaimed.delete(id);
    return state;
  }

  countExchange(id: string): number {
    const count = (this.#exchanges.get(id) ?? 0) + 1;
    this.#exchanges.set(id, count);
    return count;
  }

  /** A join starts the count of passes again. */
  joinEnded(set: string): void {
    for (const state of this.#unclaimed.values()) if (state.set === set) state.passes = 0;
  }

  /** Call at each step. */
  track(optimizer: Tracked): void {
    const holder = this.#tracked?.get(optimizer.savedAs);
    if (holder === optimizer) return;
    // `holder` took this one's place, but the program has gone on using both.
    if (holder && holder.id !== optimizer.savedAs) this.#saveAs(holder.id, holder);
    this.#saveAs(optimizer.savedAs, optimizer);
  }

  /**
   * A program may make a new optimizer for each epoch, and when it resumes it numbers them from the first again. So the
   * new one is saved in the place of the one that it replaces.
   */
  replace(optimizer: Tracked, isReplaced: (other: Tracked) => boolean): void {
    const replaced = this.#tracked?.values().find(isReplaced);
    if (!replaced) return;
    this.#tracked?.delete(optimizer.savedAs);
    this.#saveAs(replaced.savedAs, optimizer);
  }

  /** By id, the optimizers that hold anything. The result shares its arrays with them. */
  save(): Map<string, OptimizerState> {
    const states = new Map<string, OptimizerState>();
    for (const [id, state] of this.#unclaimed) {
      // One with no arrays has only another worker's counts. They would go stale on a worker outside its process set.
      if (state.sums.size + state.residuals.size === 0) continue;
      states.set(id, { ...state, exchanges: this.#exchanges.get(id) ?? 0 });
    }
    for (const [savedAs, optimizer] of this.#tracked ?? []) {
      const state = optimizer.state();
      const exchanges = this.#exchanges.get(optimizer.id) ?? 0;
      if (!state) this.#tracked?.delete(savedAs);
      else if (exchanges + state.passes + state.sums.size + state.residuals.size > 0)
        states.set(savedAs, { ...state, exchanges });
    }
    return states;
  }

  #saveAs(id: string, optimizer: Tracked): void {
    optimizer.savedAs = id;
    this.#tracked?.set(id, optimizer);
  }
}
