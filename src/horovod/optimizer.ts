// Accumulates gradients over a window of passes, then has the engine average them.
import { type AnyElements, elementType, elementTypeOf } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { native } from "../native/index.ts";
import { contextOf } from "../runtime/team-context.ts";
import type { Engine, Operation } from "./engine/engine.ts";
import { sortedEntries, type Task } from "./engine/task.ts";
import type { Tracked } from "./optimizer-states.ts";
import type { DistributedOptimizer, Gradients } from "./types.ts";

/** What stays the same for an optimizer's whole life. */
interface Identity {
  readonly name: string;
  /** Whether the program gave the name. */
  readonly named: boolean;
  /** By the clock of `OptimizerStates`. */
  readonly madeAt: number;
}

/** What an optimizer holds between steps. It gets a new one whenever the workers change or a commit is restored. */
class Window implements Tracked {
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
    // Ranks come to a join with different counts.
    if (this.#joins !== joins) [this.#joins, this.#passes] = [joins, 0];
    this.#passes = (this.#passes + 1) % (settings.shared.backwardPasses * settings.shared.accumulationSteps);
    return this.#passes === 0;
  }

  /** Adds nothing if it throws. */
  add(gradients: unknown): void {
    const entries = sortedEntries(gradients, "the gradients");
    for (const [key, values] of entries) checkGradient(key, values);
    if (this.#signature === undefined) this.#begin(entries as [string, AnyElements][]);
    for (const [key, values] of entries as [string, AnyElements][]) this.#checkShape(key, values);
    for (const [key, values] of entries as [string, AnyElements][]) {
      const sum = this.sums.get(key);
      if (sum) native.gradientAccumulate(sum, values);
      else this.sums.set(key, values.slice());
    }
  }

  /** Adds the last pass and moves the sums into `task`. The window ends even if this throws, as it does on all ranks. */
  close(gradients: unknown, task: Task): { sums: Gradients; residuals: Map<string, AnyElements> } {
    const { accumulationSteps, compression } = this.engine.settings.shared;
    const totals = this.sums;
    try {
      this.add(gradients);
    } finally {
      this.sums = new Map();
    }
    const sums = Object.fromEntries(totals) as Gradients;
    const residuals = new Map<string, AnyElements>();
    task.op = "average";
    for (const [key, sum] of sortedEntries(sums, "the gradients") as [string, AnyElements][]) {
      const part = task.add(`${task.name}/${key}`, sum);
      if (accumulationSteps > 1) native.gradientDivide(sum, accumulationSteps);
      // A checkpoint may bring residuals from a run that compressed.
      if (compression.type === "None" && !this.residuals.has(key)) continue;
      part.residual = this.residuals.get(key) ?? new (elementType(part.dtype).Array)(sum.length);
      residuals.set(key, part.residual);
      if (!native.gradientAccumulate(sum, part.residual)) task.nonFinite = true;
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
    this.engine.optimizerStates.replace(this, (other) => other instanceof Window && this.#replaces(other));
  }

  #replaces(other: Window): boolean {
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

const CLOSE: Operation<Window, unknown> = {
  kind: "gradients",
  urgent: true,
  prepare: (task, window, gradients) => window.close(gradients, task),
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
  let latest: Window | undefined;
  const currentWindow = () => {
    const engine = currentEngine();
    if (latest?.engine !== engine || latest.resets !== engine.optimizerStates.resets) {
      latest = new Window(engine, identity);
    }
    return latest;
  };
  return {
    async step(gradients) {
      const window = currentWindow();
      const { engine } = window;
      engine.checkOpen(name);
      if (!window.countPass()) {
        window.add(gradients);
        return false;
      }
      const { sums, residuals }: ReturnType<Window["close"]> = await engine.submit(CLOSE, name, window, gradients);
      // Only now, so that a shape which the ranks refused is not remembered.
      for (const [key, residual] of residuals) window.residuals.set(key, residual);
      await apply(sums as G);
      return true;
    },
    residuals: () =>
      Object.fromEntries([...currentWindow().residuals].map(([key, rest]) => [key, rest.slice()])) as Partial<G>,
  };
}
