import type { AnyElements, ReduceOp } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";

/** How an allreduce combines the ranks' tensors: one of these, or a name in the configuration's `custom_ops`. */
export type AllreduceOp = "average" | "sum" | "min" | "max" | "product" | (string & {});

/** Folds one rank's whole tensor, `next`, into `total`. It must give the same bits on every rank. */
export type TensorReduction<T extends AnyElements = AnyElements> = (total: T, next: T) => void;

export const BUILT_IN_OPS: ReadonlyMap<string, ReduceOp> = new Map([
  ["average", "mean"],
  ["sum", "sum"],
  ["min", "min"],
  ["max", "max"],
  ["product", "product"],
]);

export const registeredReductions = new Map<string, TensorReduction>();

/** Makes a reduction available to `custom_ops`. Not collective, but every rank calls it before `init`. */
export function registerTensorReduction<T extends AnyElements = Float32Array>(
  name: string,
  reduction: TensorReduction<T>,
): void {
  if (typeof name !== "string" || typeof reduction !== "function") {
    const given = `${show(name)} and ${show(reduction)}`;
    throw new DistributedError("configuration", `registerTensorReduction takes a name and a function, not ${given}`);
  }
  if (registeredReductions.has(name)) {
    throw new DistributedError("configuration", `a reduction named ${show(name)} is already registered`);
  }
  registeredReductions.set(name, reduction as TensorReduction);
}
