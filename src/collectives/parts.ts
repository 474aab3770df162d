// The collectives whose members send parts of any length.
import { type AnyElements, checkCount, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { allocate } from "./buffers.ts";
import type { Channel, Soon } from "./channel.ts";
import { checkArray } from "./reductions.ts";
import { CODE, FLAT, Outcome, SECOND, TYPE_SHIFT } from "./signature.ts";

/** The parts that a member received, in one array, and the number of elements that came from each PE. */
export interface Flat<T> {
  data: T;
  counts: number[];
}

/**
 * Sends the parts of `source`, whose lengths are in the team's `outgoing`. `receive` gets those that came, one after
 * the other, with their lengths in `incoming`; the bytes are its own unless they are the team's inbox.
 */
export function exchangeParts<T>(
  channel: Channel,
  code: number,
  root: number,
  source: ArrayBufferView,
  receive: (bytes: Uint8Array) => Soon<T>,
): Soon<T> {
  const { inbox, lengths, incoming } = channel.buffers;
  const deliver = () => {
    const keepsSource = code === CODE.broadcast && root === channel.team.pe;
    const target = keepsSource ? (source as Uint8Array) : allocate(incoming.reduce((sum, bytes) => sum + bytes));
    return channel.step(code | SECOND, root, 0, () => receive(target), source, target, lengths);
  };
  const announced = (_channel: Channel, _source: unknown, outcome: number) =>
    outcome === Outcome.done ? receive(inbox) : channel.attempt(deliver, 0, 0, 0);
  return channel.step(code, root, 0, announced, source, inbox, lengths);
}

export function allgatherFlat(channel: Channel, data: unknown): Soon<Flat<Elements>> {
  const type = checkArray(data);
  channel.buffers.outgoing[0] = (data as AnyElements).byteLength;
  return exchangeFlat(channel, CODE.allgather, type, data as AnyElements);
}

export function alltoallFlat(channel: Channel, data: unknown, counts: unknown): Soon<Flat<Elements>> {
  const type = checkArray(data);
  const { length } = data as AnyElements;
  const { size } = channel.team;
  const { outgoing } = channel.buffers;
  if (counts === undefined) {
    if (length % size !== 0) {
      throw new DistributedError("tensor", `without counts, ${length} elements must divide evenly among ${size} PEs`);
    }
    outgoing.fill((length / size) * type.width);
  } else {
    const list = counts as ArrayLike<unknown> | null;
    if (typeof list !== "object" || list?.length !== size) {
      throw new DistributedError(
        "tensor",
        `counts must have one entry for each of ${size} PEs, but is ${show(counts)}`,
      );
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
  return exchangeFlat(channel, CODE.alltoall, type, data as AnyElements);
}

function exchangeFlat(channel: Channel, code: number, type: ElementType, source: AnyElements): Soon<Flat<Elements>> {
  return exchangeParts(channel, code | FLAT | (type.code << TYPE_SHIFT), 0, source, (bytes) => {
    const { inbox, incoming } = channel.buffers;
    const counts: number[] = [];
    let length = 0;
    for (let pe = 0; pe < incoming.length; pe++) {
      counts.push(incoming[pe] / type.width);
      length += counts[pe];
    }
    const data = new type.Array(bytes.buffer, 0, length);
    return { data: bytes === inbox ? data.slice() : data, counts };
  });
}
