// Accumulates gradients over a window of passes, then has the engine average them.
import { type AnyElements, elementType, elementTypeOf } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { native } from "../native/index.ts";
import type { Engine, Operation } from "./engine/engine.ts";
import { sortedEntries, type Task } from "./engine/task.ts";
import type { DistributedOptimizer, Gradients } from "./types.ts";

/** What an optimizer holds for one engine. It starts afresh with another, when the workers change. */
class Window {
  #passes = 0;
  #joins = 0;
  sums = new Map<string, AnyElements>();
  readonly residuals = new Map<string, AnyElements>();

  constructor(readonly engine: Engine) {}

  /** Counts a pass, good or bad, so that all ranks close their windows at the same step. True if it is the last. */
  countPass(): boolean {
    const { joins, settings } = this.engine;
    // Ranks come to a join with different counts.
    if (this.#joins !== joins) [this.#joins, this.#passes] = [joins, 0];
    this.#passes = (this.#passes + 1) % (settings.shared.backwardPasses * settings.shared.accumulationSteps);
    return this.#passes === 0;
  }

  /** Adds nothing if it throws. */
  add(gradients: unknown): void {
    const entries = sortedEntries(gradients, "the gradients");
    for (const [key, values] of entries) this.#check(key, values);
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
      if (compression.type === "None") continue;
      part.residual = this.residuals.get(key) ?? new (elementType(part.dtype).Array)(sum.length);
      residuals.set(key, part.residual);
      if (!native.gradientAccumulate(sum, part.residual)) task.nonFinite = true;
    }
    return { sums, residuals };
  }

  #check(key: string, values: unknown): void {
    const type = elementTypeOf(values);
    if (!type?.float) {
      const allowed = "a Float32Array or a Float64Array";
      throw new DistributedError("tensor", `the gradient ${show(key)} must be ${allowed}, but is ${show(values)}`);
    }
    const { length } = values as AnyElements;
    const earlier = this.sums.get(key) ?? this.residuals.get(key);
    if (!earlier || (earlier.length === length && elementTypeOf(earlier) === type)) return;
    const was = `${elementTypeOf(earlier)?.name}[${earlier.length}]`;
    throw new DistributedError("tensor", `the gradient ${show(key)} was ${was}, but now is ${type.name}[${length}]`);
  }
}

const CLOSE: Operation<Window, unknown> = {
  kind: "gradients",
  urgent: true,
  prepare: (task, window, gradients) => window.close(gradients, task),
};

export function createOptimizer<G extends Gradients<keyof G>>(
  currentEngine: () => Engine,
  name: string,
  apply: (gradients: G) => unknown,
): DistributedOptimizer<G> {
  if (typeof apply !== "function") {
    throw new DistributedError("configuration", `distributedOptimizer takes a function, not ${show(apply)}`);
  }
  let latest: Window | undefined;
  const currentWindow = () => {
    if (latest?.engine !== currentEngine()) latest = new Window(currentEngine());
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
