// The collectives whose parts are elements of one type, laid end to end.
import { type AnyElements, checkCount, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import {
  COLLECTIVE_ALLGATHER,
  COLLECTIVE_ALLTOALL,
  COLLECTIVE_GATHER,
  COLLECTIVE_SCATTER,
  FLAT,
  TYPE_SHIFT,
} from "../base/generated/collective.ts";
import { exchangeParts } from "./parts.ts";
import { checkArray } from "./reductions.ts";
import type { Soon, Stepper } from "./stepper.ts";
import { checkTarget, fitTarget } from "./target.ts";

/** The parts that a member received, in one array, and the number of elements that came from each PE. */
export interface Flat<T> {
  data: T;
  counts: number[];
}

export function allgatherFlat(stepper: Stepper, data: unknown, target: unknown): Soon<Flat<Elements>> {
  const type = checkArray(data);
  stepper.buffers.outgoing[0] = (data as AnyElements).byteLength;
  return exchangeFlat(stepper, COLLECTIVE_ALLGATHER, 0, type, data as AnyElements, target, withCounts);
}

export function gatherFlat(stepper: Stepper, data: unknown, root: unknown, target: unknown): Soon<unknown> {
  const type = checkArray(data);
  const to = stepper.team.checkPe(root, "root");
  const array = data as AnyElements;
  stepper.buffers.outgoing[0] = array.byteLength;
  return to === stepper.team.pe
    ? exchangeFlat(stepper, COLLECTIVE_GATHER, to, type, array, target, withCounts)
    : exchangeFlat(stepper, COLLECTIVE_GATHER, to, type, array, undefined, () => undefined);
}

export function scatterFlat(
  stepper: Stepper,
  data: unknown,
  root: unknown,
  [counts, target]: unknown[],
): Soon<Elements> {
  const type = checkArray(data);
  const from = stepper.team.checkPe(root, "root");
  const source = from === stepper.team.pe ? (data as AnyElements) : new type.Array(0);
  if (from === stepper.team.pe) cut(stepper, type, source.length, counts);
  return exchangeFlat(stepper, COLLECTIVE_SCATTER, from, type, source, target, (part) => part);
}

export function alltoallFlat(stepper: Stepper, data: unknown, counts: unknown, target: unknown): Soon<Flat<Elements>> {
  const type = checkArray(data);
  cut(stepper, type, (data as AnyElements).length, counts);
  return exchangeFlat(stepper, COLLECTIVE_ALLTOALL, 0, type, data as AnyElements, target, withCounts);
}

/** Notes the length of each member's part. */
function cut({ team: { size }, buffers: { outgoing } }: Stepper, type: ElementType, length: number, counts: unknown) {
  if (counts === undefined) {
    if (length % size !== 0) {
      throw new DistributedError("tensor", `without counts, ${length} elements must divide evenly among ${size} PEs`);
    }
    outgoing.fill((length / size) * type.width);
    return;
  }
  const list = counts as ArrayLike<unknown> | null;
  if (typeof list !== "object" || list?.length !== size) {
    throw new DistributedError("tensor", `counts must have one entry for each of ${size} PEs, but is ${show(counts)}`);
  }
  let total = 0;
  for (let pe = 0; pe < size; pe++) {
    const count = checkCount(list[pe], "a count");
    outgoing[pe] = count * type.width;
    total += count;
  }
  if (total !== length) {
    throw new DistributedError("tensor", `the counts add up to ${total}, but the data has ${length} elements`);
  }
}

function exchangeFlat<R>(
  stepper: Stepper,
  code: number,
  root: number,
  type: ElementType,
  source: AnyElements,
  wanted: unknown,
  present: (data: Elements, incoming: Float64Array) => R,
): Soon<R> {
  const target = wanted === undefined ? undefined : checkTarget(type, wanted, source);
  const receive = (bytes: ArrayBufferView) => {
    const { inbox, incoming, incomingBytes } = stepper.buffers;
    const length = incomingBytes / type.width;
    const arrived = bytes === target ? undefined : new type.Array(bytes.buffer, 0, length);
    if (!target) return present((bytes === inbox ? arrived?.slice() : arrived) as Elements, incoming);
    const data = fitTarget(target, length);
    if (arrived) data.set(arrived as never);
    return present(data, incoming);
  };
  return exchangeParts(stepper, code | FLAT | (type.code << TYPE_SHIFT), root, source, receive, target);
}

function withCounts(data: Elements, incoming: Float64Array): Flat<Elements> {
  const counts: number[] = [];
  for (let pe = 0; pe < incoming.length; pe++) counts.push(incoming[pe] / data.BYTES_PER_ELEMENT);
  return { data, counts };
}
