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
import { newArray } from "./buffers.ts";
import type { Channel, Soon } from "./channel.ts";
import { BIGINT, CODE, EXCLUSIVE, OP_SHIFT, REDUCE_OPS, SCALAR, TYPE_SHIFT } from "./signature.ts";
import { checkTarget, fitTarget } from "./target.ts";

const F64 = elementType("f64");
const I64 = elementType("i64");
const MEAN = REDUCE_OPS.indexOf("mean");
const FIRST_BITWISE = REDUCE_OPS.indexOf("and");
const COLLECTIVE = 0xff;

export function allreduce(channel: Channel, data: unknown, op: unknown): Soon<unknown> {
  return combine(channel, CODE.allreduce, 0, data, op);
}

export function reduce(channel: Channel, data: unknown, root: unknown, op: unknown): Soon<unknown> {
  return combine(channel, CODE.reduce, channel.team.checkPe(root, "root"), data, op);
}

export function scan(channel: Channel, data: unknown, op: unknown, options: unknown): Soon<unknown> {
  const { exclusive = false, ...others } = (options ?? {}) as { exclusive?: unknown };
  if (typeof (options ?? {}) !== "object" || typeof exclusive !== "boolean" || Object.keys(others).length > 0) {
    throw new DistributedError("tensor", `the options must be like { exclusive: true }, but are ${show(options)}`);
  }
  if (exclusive && op === "mean") {
    throw new DistributedError("tensor", `"mean" has no identity to give PE 0, so its scan cannot be exclusive`);
  }
  return combine(channel, CODE.scan | (exclusive ? EXCLUSIVE : 0), 0, data, op);
}

export function broadcastInto(channel: Channel, data: unknown, root: unknown): Soon<unknown> {
  const code = CODE.broadcastInto | (checkArray(data).code << TYPE_SHIFT);
  const array = data as AnyElements;
  return channel.step(code, channel.team.checkPe(root, "root"), array.length, inPlace, array);
}

export function reduceScatter(channel: Channel, data: unknown, op: unknown, target: unknown): Soon<unknown> {
  const type = checkArray(data);
  const code = CODE.reduceScatter | reductionCode(type, opCode(op));
  const { length } = data as AnyElements;
  const { pe, size } = channel.team;
  const count = Math.floor(length / size) + Number(pe < length % size);
  const block =
    target === undefined ? newArray(type, count) : fitTarget(checkTarget(type, target, data as AnyElements), count);
  return channel.step(code, 0, length, () => block, data as AnyElements, block);
}

export function checkArray(data: unknown, alternatives = ""): ElementType {
  const type = elementTypeOf(data);
  if (!type) {
    throw new DistributedError("tensor", `the data must be ${alternatives}a typed array, but is ${show(data)}`);
  }
  checkAttached(data as AnyElements, "the data");
  return type;
}

function combine(channel: Channel, code: number, root: number, data: unknown, name: unknown): Soon<unknown> {
  const op = name === undefined ? 0 : opCode(name);
  if (typeof data === "number" && op < FIRST_BITWISE) {
    channel.registers[0] = data;
    const form = code | SCALAR | (F64.code << TYPE_SHIFT) | (op << OP_SHIFT);
    return code === CODE.allreduce ? channel.reduceRegisters(form, 1, float) : channel.step(form, root, 1, float);
  }
  if (typeof data === "number" || typeof data === "bigint") {
    const form = SCALAR | (typeof data === "bigint" ? BIGINT : 0) | reductionCode(I64, op);
    channel.runtime.registers.set(0, I64, checkOperand(I64, data, op >= FIRST_BITWISE));
    return channel.step(code | form, root, 1, integer);
  }
  const form = reductionCode(checkArray(data, "a number, a bigint or "), op);
  return channel.step(code | form, root, (data as AnyElements).length, inPlace, data as AnyElements);
}

function opCode(op: unknown = "sum"): number {
  const code = (REDUCE_OPS as readonly unknown[]).indexOf(op);
  if (code >= 0) return code;
  throw new DistributedError("tensor", `${show(op)} is not a reduction. Use one of ${REDUCE_OPS.join(", ")}.`);
}

function reductionCode(type: ElementType, op: number): number {
  if (type.float ? op >= FIRST_BITWISE : op === MEAN) {
    const needs = type.float ? "integers" : "floats";
    throw new DistributedError("tensor", `"${REDUCE_OPS[op]}" needs ${needs}, but the data is ${type.name}`);
  }
  return (type.code << TYPE_SHIFT) | (op << OP_SHIFT);
}

function getsResult({ code, root, team }: Channel): boolean {
  return (code & COLLECTIVE) !== CODE.reduce || root === team.pe;
}

function float(channel: Channel): number | undefined {
  return getsResult(channel) ? channel.registers[0] : undefined;
}

function integer(channel: Channel): number | bigint | undefined {
  if (!getsResult(channel)) return undefined;
  const result = channel.runtime.registers.get(0, I64);
  return channel.code & BIGINT ? result : Number(result);
}

function inPlace(channel: Channel, data: ArrayBufferView | undefined): ArrayBufferView | undefined {
  return getsResult(channel) ? data : undefined;
}
