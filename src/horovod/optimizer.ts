// The distributed optimizer. It sums gradients over a window of backward passes, and then has the engine average them.
import { type AnyElements, elementTypeOf } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { native } from "../native/index.ts";
import { contextOf } from "../runtime/team-context.ts";
import type { Engine, OperationSpec } from "./engine/engine.ts";
import { type Submission, sortedEntries } from "./engine/tensor-table.ts";
import type { Tracked } from "./optimizer-states.ts";
import type { DistributedOptimizer, Gradients } from "./types.ts";

/** What stays the same for an optimizer's whole life. */
interface Identity {
  readonly name: string;
  /** Whether the program gave the name. */
  readonly named: boolean;
  /** When it was made, by `OptimizerStates.clock`. */
  readonly madeAt: number;
}

/** What an optimizer holds between steps. It gets a new one whenever the workers change or a commit is restored. */
class Accumulator implements Tracked {
  readonly id: string;
  savedAs: string;
  readonly resets: number;
  sums: Map<string, AnyElements>;
  readonly residuals: Map<string, AnyElements>;
  #passes: number;
  #joins: number;
  #steppedAt = Infinity;
  /** The names and sizes of the gradients in its first pass. */
  #signature: string | undefined;

  constructor(
    readonly engine: Engine,
    readonly identity: Identity,
  ) {
    this.id = this.savedAs = engine.label + identity.name;
    this.resets = engine.optimizerStates.resets;
    const restored = engine.optimizerStates.claim(this.id);
    this.sums = restored?.sums ?? new Map();
    this.residuals = restored?.residuals ?? new Map();
    this.#passes = restored?.passes ?? 0;
    this.#joins = engine.joins;
    if (restored) engine.optimizerStates.track(this);
  }

  state(): ReturnType<Tracked["state"]> {
    const { label, joins, team } = this.engine;
    if (contextOf(team).ended) return undefined;
    return { set: label, passes: this.#joins === joins ? this.#passes : 0, sums: this.sums, residuals: this.residuals };
  }

  /** Counts a pass, good or bad, so that all ranks close their windows at the same step. True if it is the last. */
  countPass(): boolean {
    const { joins, settings, optimizerStates } = this.engine;
    this.#steppedAt = ++optimizerStates.clock;
    optimizerStates.track(this);
    // Ranks reach a join with different counts of passes, so each join resets the count.
    if (this.#joins !== joins) [this.#joins, this.#passes] = [joins, 0];
    this.#passes = (this.#passes + 1) % (settings.shared.backwardPasses * settings.shared.accumulationSteps);
    return this.#passes === 0;
  }

  /** Adds one pass's gradients to the sums, or nothing if it throws. */
  add(gradients: unknown): void {
    const entries = sortedEntries(gradients, "the gradients") as [string, AnyElements][];
    for (const [key, values] of entries) checkGradient(key, values);
    if (this.#signature === undefined) this.#begin(entries);
    for (const [key, values] of entries) this.#checkShape(key, values);
    for (const [key, values] of entries) {
      const sum = this.sums.get(key);
      if (sum) native.gradientAccumulate(sum, values);
      else this.sums.set(key, values.slice());
    }
  }

  /** Adds the last pass and moves the sums into `submission`. The window ends even if this throws, as on all ranks. */
  close(gradients: unknown, submission: Submission): { sums: Gradients; residuals: Map<string, AnyElements> } {
    const { accumulationSteps, compression } = this.engine.settings.shared;
    const totals = this.sums;
    try {
      this.add(gradients);
    } finally {
      this.sums = new Map();
    }
    const sums = Object.fromEntries(totals) as Gradients;
    const residuals = new Map<string, AnyElements>();
    submission.op = "average";
    for (const [key, sum] of sortedEntries(sums, "the gradients") as [string, AnyElements][]) {
      const tensor = submission.add(`${submission.name}/${key}`, sum);
      if (accumulationSteps > 1) native.gradientDivide(sum, accumulationSteps);
      // A checkpoint may bring residuals from a run that compressed.
      if (compression.type === "None" && !this.residuals.has(key)) continue;
      tensor.residual = this.residuals.get(key) ?? new tensor.type.Array(sum.length);
      residuals.set(key, tensor.residual);
      if (!native.gradientAccumulate(sum, tensor.residual)) submission.nonFinite = true;
    }
    return { sums, residuals };
  }

  #begin(gradients: [string, AnyElements][]): void {
    // What a commit held under this name in another shape was left by an optimizer of an earlier phase of training.
    for (const held of [this.sums, this.residuals]) {
      for (const [key, values] of gradients) if (!sameShape(held.get(key) ?? values, values)) held.delete(key);
    }
    this.#signature = gradients.map(([key, values]) => `${key} ${shapeOf(values)}`).join();
    if (this.identity.named) return;
    this.engine.optimizerStates.replace(this, (other) => other instanceof Accumulator && this.#replaces(other));
  }

  /** Whether `other` trained the same gradients, and had stopped by the time this optimizer was made. */
  #replaces(other: Accumulator): boolean {
    const alike = other.engine === this.engine && other.#signature === this.#signature && !other.identity.named;
    return alike && other.#steppedAt < this.identity.madeAt;
  }

  #checkShape(key: string, values: AnyElements): void {
    const earlier = this.sums.get(key) ?? this.residuals.get(key);
    if (!earlier || sameShape(earlier, values)) return;
    const message = `the gradient ${show(key)} was ${shapeOf(earlier)}, but now is ${shapeOf(values)}`;
    throw new DistributedError("tensor", message);
  }
}

const shapeOf = (values: AnyElements): string => `${elementTypeOf(values)?.name}[${values.length}]`;

function sameShape(first: AnyElements, second: AnyElements): boolean {
  return first.length === second.length && elementTypeOf(first) === elementTypeOf(second);
}

function checkGradient(key: string, values: unknown): void {
  if (elementTypeOf(values)?.float) return;
  const allowed = "a Float32Array or a Float64Array";
  throw new DistributedError("tensor", `the gradient ${show(key)} must be ${allowed}, but is ${show(values)}`);
}

const CLOSE: OperationSpec<Accumulator, unknown> = {
  kind: "gradients",
  urgent: true,
  prepare: (submission, accumulator, gradients) => accumulator.close(gradients, submission),
};

export function createOptimizer<G extends Gradients<keyof G>>(
  currentEngine: () => Engine,
  name: string,
  named: boolean,
  apply: (gradients: G) => unknown,
): DistributedOptimizer<G> {
  if (typeof apply !== "function") {
    throw new DistributedError("configuration", `distributedOptimizer takes a function, not ${show(apply)}`);
  }
  const identity = { name, named, madeAt: ++currentEngine().optimizerStates.clock };
  let latest: Accumulator | undefined;
  const current = () => {
    const engine = currentEngine();
    if (latest?.engine !== engine || latest.resets !== engine.optimizerStates.resets) {
      latest = new Accumulator(engine, identity);
    }
    return latest;
  };
  return {
    async step(gradients) {
      const accumulator = current();
      const { engine } = accumulator;
      engine.checkOpen(name);
      if (!accumulator.countPass()) {
        accumulator.add(gradients);
        return false;
      }
      const { sums, residuals }: ReturnType<Accumulator["close"]> = await engine.submit(
        CLOSE,
        name,
        accumulator,
        gradients,
      );
      // Residuals are kept only after the exchange, so that a shape which the ranks refused is not remembered.
      for (const [key, residual] of residuals) accumulator.residuals.set(key, residual);
      await apply(sums as G);
      return true;
    },
    residuals: () =>
      Object.fromEntries([...current().residuals].map(([key, rest]) => [key, rest.slice()])) as Partial<G>,
  };
}
