// Checks of what users pass to an array's calls.
import { checkOperand, type DType, type ElementType, type Value } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { isBitwise, OP } from "../../base/operations.ts";

export function checkScalar(type: ElementType, op: number, value: unknown): Value<DType> {
  const operand = checkOperand(type, value, isBitwise(op));
  if ((op === OP.div || op === OP.rem) && !type.float && !operand)
    throw new DistributedError("tensor", "integer division by zero");
  return operand;
}

export function checkEpsilon(type: ElementType, epsilon: unknown): number {
  if (!type.float) throw new DistributedError("tensor", `only floats compare within an epsilon, not ${type.name}`);
  if (typeof epsilon === "number" && epsilon >= 0) return epsilon;
  throw new DistributedError("tensor", `epsilon must be a number, 0 or more, but is ${show(epsilon)}`);
}

export function checkFunction<F>(value: F, what: string): F {
  if (typeof value === "function") return value;
  throw new DistributedError("tensor", `${what} must be a function, but is ${show(value)}`);
}

export function checkPositive(value: unknown, what: string): number {
  if (Number.isSafeInteger(value) && (value as number) > 0) return value as number;
  throw new DistributedError("tensor", `${what} must be a whole number, 1 or more, but is ${show(value)}`);
}
