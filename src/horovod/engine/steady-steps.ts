// Recognises a step that the program repeats, so that the cycle can end as soon as all of that step's names are in.
import type { SteadyStep, TableEntry } from "./tensor-table.ts";

/** After this many shortened cycles, one runs its full time again, in case the step has grown. */
const SHORTENED_IN_A_ROW = 31;

export class SteadySteps {
  #names: TableEntry[] = [];
  /** The step to which all of this cycle's names belong, if there is one. */
  #step: SteadyStep | undefined;

  /** Notes a submission, and says whether it completes a steady step. */
  completes(name: TableEntry): boolean {
    if (this.#names.length === 0) this.#step = name.step;
    else if (name.step !== this.#step) this.#step = undefined;
    return this.#names.push(name) === this.#step?.size && this.#step.credit > 0;
  }

  endCycle(): void {
    const [names, step] = [this.#names, this.#step];
    this.#names = [];
    this.#step = undefined;
    if (names.length === step?.size) step.credit = step.credit > 0 ? step.credit - 1 : SHORTENED_IN_A_ROW;
    else {
      const seen = { size: names.length, credit: 0 };
      for (const name of names) name.step = seen;
    }
  }
}
