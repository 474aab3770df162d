// The collectives whose members all pass data of one type and length.
import {
  type AnyElements,
  checkAttached,
  checkOperand,
  type ElementType,
  elementType,
  elementTypeOf,
} from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import {
  BIGINT,
  COLLECTIVE_ALLREDUCE,
  COLLECTIVE_BROADCAST_INTO,
  COLLECTIVE_MASK,
  COLLECTIVE_REDUCE,
  COLLECTIVE_REDUCE_SCATTER,
  COLLECTIVE_SCAN,
  EXCLUSIVE,
  OP_SHIFT,
  SCALAR,
  TYPE_SHIFT,
} from "../base/generated/collective.ts";
import { REDUCE_OP_AND, REDUCE_OP_MEAN, REDUCE_OP_NAMES } from "../base/generated/reduce-op.ts";
import { newArray } from "./buffers.ts";
import type { Soon, Stepper } from "./stepper.ts";
import { checkTarget, fitTarget } from "./target.ts";

const F64 = elementType("f64");
const I64 = elementType("i64");
const FIRST_BITWISE = REDUCE_OP_AND;

export function allreduce(stepper: Stepper, data: unknown, op: unknown): Soon<unknown> {
  return combine(stepper, COLLECTIVE_ALLREDUCE, 0, data, op);
}

export function reduce(stepper: Stepper, data: unknown, root: unknown, op: unknown): Soon<unknown> {
  return combine(stepper, COLLECTIVE_REDUCE, stepper.team.checkPe(root, "root"), data, op);
}

export function scan(stepper: Stepper, data: unknown, op: unknown, options: unknown): Soon<unknown> {
  const { exclusive = false, ...others } = (options ?? {}) as { exclusive?: unknown };
  if (typeof (options ?? {}) !== "object" || typeof exclusive !== "boolean" || Object.keys(others).length > 0) {
    throw new DistributedError("tensor", `the options must be like { exclusive: true }, but are ${show(options)}`);
  }
  if (exclusive && op === "mean") {
    throw new DistributedError("tensor", `"mean" has no identity to give PE 0, so its scan cannot be exclusive`);
  }
  return combine(stepper, COLLECTIVE_SCAN | (exclusive ? EXCLUSIVE : 0), 0, data, op);
}

export function broadcastInto(stepper: Stepper, data: unknown, root: unknown): Soon<unknown> {
  const code = COLLECTIVE_BROADCAST_INTO | (checkArray(data).code << TYPE_SHIFT);
  const array = data as AnyElements;
  return stepper.step(code, stepper.team.checkPe(root, "root"), array.length, inPlace, array);
}

export function reduceScatter(stepper: Stepper, data: unknown, op: unknown, target: unknown): Soon<unknown> {
  const type = checkArray(data);
  const code = COLLECTIVE_REDUCE_SCATTER | reductionCode(type, opCode(op));
  const { length } = data as AnyElements;
  const { pe, size } = stepper.team;
  const count = Math.floor(length / size) + Number(pe < length % size);
  const block =
    target === undefined ? newArray(type, count) : fitTarget(checkTarget(type, target, data as AnyElements), count);
  return stepper.step(code, 0, length, () => block, data as AnyElements, block);
}

export function checkArray(data: unknown, alternatives = ""): ElementType {
  const type = elementTypeOf(data);
  if (!type) {
    throw new DistributedError("tensor", `the data must be ${alternatives}a typed array, but is ${show(data)}`);
  }
  checkAttached(data as AnyElements, "the data");
  return type;
}

function combine(stepper: Stepper, code: number, root: number, data: unknown, name: unknown): Soon<unknown> {
  const op = name === undefined ? 0 : opCode(name);
  if (typeof data === "number" && op < FIRST_BITWISE) {
    stepper.registers[0] = data;
    const form = code | SCALAR | (F64.code << TYPE_SHIFT) | (op << OP_SHIFT);
    return code === COLLECTIVE_ALLREDUCE ? stepper.reduceRegisters(form, 1, float) : stepper.step(form, root, 1, float);
  }
  if (typeof data === "number" || typeof data === "bigint") {
    const form = SCALAR | (typeof data === "bigint" ? BIGINT : 0) | reductionCode(I64, op);
    stepper.runtime.registers.set(0, I64, checkOperand(I64, data, op >= FIRST_BITWISE));
    return stepper.step(code | form, root, 1, integer);
  }
  const form = reductionCode(checkArray(data, "a number, a bigint or "), op);
  return stepper.step(code | form, root, (data as AnyElements).length, inPlace, data as AnyElements);
}

function opCode(op: unknown = "sum"): number {
  const code = (REDUCE_OP_NAMES as readonly unknown[]).indexOf(op);
  if (code >= 0) return code;
  throw new DistributedError("tensor", `${show(op)} is not a reduction. Use one of ${REDUCE_OP_NAMES.join(", ")}.`);
}

function reductionCode(type: ElementType, op: number): number {
  if (type.float ? op >= FIRST_BITWISE : op === REDUCE_OP_MEAN) {
    const needs = type.float ? "integers" : "floats";
    throw new DistributedError("tensor", `"${REDUCE_OP_NAMES[op]}" needs ${needs}, but the data is ${type.name}`);
  }
  return (type.code << TYPE_SHIFT) | (op << OP_SHIFT);
}

function getsResult({ code, root, team }: Stepper): boolean {
  return (code & COLLECTIVE_MASK) !== COLLECTIVE_REDUCE || root === team.pe;
}

function float(stepper: Stepper): number | undefined {
  return getsResult(stepper) ? stepper.registers[0] : undefined;
}

function integer(stepper: Stepper): number | bigint | undefined {
  if (!getsResult(stepper)) return undefined;
  const result = stepper.runtime.registers.get(0, I64);
  return stepper.code & BIGINT ? result : Number(result);
}

function inPlace(stepper: Stepper, data: ArrayBufferView | undefined): ArrayBufferView | undefined {
  return getsResult(stepper) ? data : undefined;
}
