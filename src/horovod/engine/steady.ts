// Recognises a step that the program repeats, so that its cycle need not be sat out.
import type { Name } from "./names.ts";

/** After this many shortened cycles, one runs its full time again, in case the step has grown. */
const SHORTENED_IN_A_ROW = 31;

/** Names that were submitted in one cycle. */
export interface Step {
  readonly size: number;
  /** How many more cycles it may shorten. It has none until two cycles have held exactly these names. */
  credit: number;
}

export class SteadySteps {
  #names: Name[] = [];
  /** The step to which all of this cycle's names belong, if there is one. */
  #step: Step | undefined;

  /** Notes a submission, and says whether it completes a steady step. */
  completes(name: Name): boolean {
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
