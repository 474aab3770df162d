// Checks the arguments of a region's calls, and makes their native tasks.
import {
  type AnyElements,
  checkCount,
  checkElements,
  checkOperand,
  type DType,
  type Elements,
  type Value,
} from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { isBitwise, OP } from "../base/operations.ts";
import { checkOptions } from "../base/options.ts";
import { type Shape, Transfer, Update } from "./region-access.ts";
import type { Access, RegionMemory } from "./region-memory.ts";
import type { Strides } from "./region-types.ts";
import { MOST_VIEW_BYTES } from "./window.ts";

const STRIDES = ["count", "blockLength", "stride", "localOffset", "localStride"] as const;

export function atomic<D extends DType>(
  memory: RegionMemory<D>,
  pe: number,
  offset: number,
  op: number,
  value?: unknown,
  expected?: unknown,
  fetches = true,
): Access<Value<D> | undefined> {
  const { type } = memory;
  memory.team.checkPe(pe);
  memory.checkRange(offset, 1);
  const operand = op === OP.load ? undefined : checkOperand(type, value, isBitwise(op));
  const comparand = op === OP.compareExchange ? checkOperand(type, expected) : undefined;
  return new Update(memory, pe, offset, op, operand, comparand, fetches);
}

export function put<D extends DType>(
  memory: RegionMemory<D>,
  pe: number,
  offset: number,
  source: AnyElements<D>,
  sourceOffset = 0,
  length?: number,
): Access<undefined> {
  checkElements(memory.type, source, "put's source");
  return transfer(memory, pe, "put", source, contiguous(source, sourceOffset, offset, length));
}

function get<D extends DType>(
  memory: RegionMemory<D>,
  pe: number,
  offset: number,
  lengthOrTarget: number | AnyElements<D>,
  targetOffset = 0,
  length?: number,
): Access<Elements<D>> {
  const { type } = memory;
  if (typeof lengthOrTarget === "number") {
    if (targetOffset !== 0 || length !== undefined) {
      throw new DistributedError("tensor", "get takes a length, or a target with an offset and length, but not both");
    }
    memory.checkRange(offset, checkCount(lengthOrTarget, "the length"));
    if (lengthOrTarget * type.width > MOST_VIEW_BYTES) {
      throw new DistributedError("tensor", "a typed array holds at most 4 GiB. Get the elements in pieces.");
    }
  }
  const target =
    typeof lengthOrTarget === "number"
      ? new type.Array(lengthOrTarget)
      : checkElements(type, lengthOrTarget, "get's target");
  return transfer(memory, pe, "get", target, contiguous(target, targetOffset, offset, length));
}

function strided<D extends DType>(
  memory: RegionMemory<D>,
  pe: number,
  put: boolean,
  offset: number,
  local: AnyElements<D>,
  strides: Strides,
): Access<Elements<D> | undefined> {
  checkElements(memory.type, local, put ? "putStrided's source" : "getStrided's target");
  checkOptions(put ? "putStrided" : "getStrided", strides, STRIDES, "tensor");
  const { count, blockLength = 1, stride = blockLength, localOffset = 0, localStride = blockLength } = strides;
  const shape: Shape = {
    block: checkCount(blockLength, "blockLength"),
    count: checkCount(count, "count"),
    localOffset: checkCount(localOffset, "localOffset"),
    localStride: checkCount(localStride, "localStride"),
    offset,
    stride: checkCount(stride, "stride"),
  };
  if (count > 1 && (put ? stride : localStride) < blockLength) {
    const text = `${put ? "stride" : "localStride"} is less than blockLength, so the blocks would overwrite each other`;
    throw new DistributedError("tensor", text);
  }
  return transfer(memory, pe, put ? "put" : "get", local, shape);
}

function contiguous(local: AnyElements, localOffset: number, offset: number, length: number | undefined): Shape {
  checkCount(localOffset, "the offset in the array");
  const block = length === undefined ? Math.max(local.length - localOffset, 0) : checkCount(length, "the length");
  return { block, count: 1, localOffset, localStride: block, offset, stride: block };
}

function transfer<D extends DType, T>(
  memory: RegionMemory<D>,
  pe: number,
  name: "put" | "get",
  local: AnyElements<D>,
  shape: Shape,
): Access<T> {
  const { block, count, localOffset, localStride, offset, stride } = shape;
  memory.team.checkPe(pe);
  memory.checkRange(offset, count === 0 ? 0 : (count - 1) * stride + block);
  const extent = count === 0 ? 0 : (count - 1) * localStride + block;
  if (localOffset + extent > local.length) {
    const text = `${extent} elements at offset ${localOffset} are outside the ${name === "put" ? "source" : "target"}, which has ${local.length}`;
    throw new DistributedError("tensor", text);
  }
  return new Transfer(memory, pe, name, local, shape);
}

export type MakeTask = (memory: RegionMemory, pe: number, offset: number, ...rest: never[]) => Access<unknown>;

const update =
  (op: number): MakeTask =>
  (memory, pe, offset, value: unknown) =>
    atomic(memory, pe, offset, op, value);

/** The calls that regions and one-sided regions share, each of which also has a `Sync` form. */
export const CALLS: Readonly<Record<string, MakeTask>> = {
  put,
  get,
  putStrided: (memory, pe, offset, source: AnyElements, strides: Strides) =>
    strided(memory, pe, true, offset, source, strides),
  getStrided: (memory, pe, offset, target: AnyElements, strides: Strides) =>
    strided(memory, pe, false, offset, target, strides),
  load: update(OP.load),
  store: (memory, pe, offset, value: unknown) => atomic(memory, pe, offset, OP.store, value, undefined, false),
  swap: update(OP.store),
  compareExchange: (memory, pe, offset, expected: unknown, value: unknown) =>
    atomic(memory, pe, offset, OP.compareExchange, value, expected),
  fetchAdd: update(OP.add),
  fetchMin: update(OP.min),
  fetchMax: update(OP.max),
  fetchAnd: update(OP.and),
  fetchOr: update(OP.or),
  fetchXor: update(OP.xor),
};
