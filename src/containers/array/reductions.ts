import { type DType, type ElementType, elementType, type Value } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { OP } from "../../base/operations.ts";
import { native } from "../../native/index.ts";
import type { Registers } from "../../runtime/registers.ts";
import type { View } from "./view.ts";

/** The operation behind each reduction and scan. */
export const REDUCTIONS = {
  sum: OP.add,
  product: OP.mul,
  min: OP.min,
  max: OP.max,
  mean: OP.add,
  and: OP.and,
  or: OP.or,
  xor: OP.xor,
} as const;

export async function reduce(view: View, name: "sum" | "product" | "min" | "max"): Promise<Value<DType>> {
  const core = view.live;
  const { id, type, runtime } = core;
  if (view.length === 0) {
    if (name === "min" || name === "max") throw new DistributedError("tensor", `an empty array has no ${name}`);
    const identity = name === "sum" ? 0 : 1;
    return runtime.yieldIfDue(type.big ? BigInt(identity) : identity);
  }
  const start = () => native.arrayReduce(id, view.begin, view.length, REDUCTIONS[name]);
  return core.run({ name, start, finish: () => total(runtime.registers, type) });
}

function total(registers: Registers, type: ElementType): Value<DType> {
  if (type.float) return registers.f64[0];
  const exact = (registers.get(1, elementType("i64")) << 64n) + registers.get(0, elementType("u64"));
  if (type.big) return exact;
  if (exact <= 2n ** 53n && exact >= -(2n ** 53n)) return Number(exact);
  const text = `the sum, ${exact}, is past 2^53, where a number is no longer exact. Sum subarrays, or use 64-bit elements.`;
  throw new DistributedError("tensor", text);
}
