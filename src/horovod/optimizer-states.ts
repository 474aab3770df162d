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
  /** Each optimizer's count of exchanges, by id. Ranks in `join` count them too, and so stay in step. */
  readonly #exchanges = new Map<string, number>();
  /** How often `reset` was called. An optimizer that sees this change starts again from what `claim` gives it. */
  resets = 0;
  /** A logical clock, which ticks when an optimizer is made or takes a step. */
  clock = 0;
  /** States that were restored from a commit, and that no optimizer has claimed yet. */
  #unclaimed = new Map<string, OptimizerState>();
  /** The optimizers to save, by `savedAs`. Undefined before `elastic`, so that dropped optimizers are collected. */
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

  /** Registers an optimizer to be saved. It is called at each step. */
  track(optimizer: Tracked): void {
    const holder = this.#tracked?.get(optimizer.savedAs);
    if (holder === optimizer) return;
    // `holder` was taken for this optimizer's replacement, but the program uses both, so it gets its own id back.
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
      // A state with no arrays holds only another worker's counts, which go stale on a worker outside its process set.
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
