// The collectives that carry any message value.
import type { AnyElements } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { decode, encode, encodeInto, type Parcel } from "../codec/index.ts";
import { allocate } from "./buffers.ts";
import type { Channel, Soon } from "./channel.ts";
import { allgatherArrays, StandIn, shareArrays, standInFor, swapArrays } from "./large-arrays.ts";
import { exchangeParts } from "./parts.ts";
import { CODE } from "./signature.ts";

/** By PE, the arrays that this member sends after their stand-ins. */
type Large = (AnyElements | undefined)[];

export function broadcast(channel: Channel, value: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = channel;
  const from = team.checkPe(root, "root");
  const source = from === team.pe ? encodeOne(channel, standInFor(value, team.size), team.worldPes) : buffers.outbox;
  return exchangeParts(channel, CODE.broadcast, from, source, (bytes) =>
    receive(channel, bytes, false, (values) => shareArrays(channel, value, values), from),
  );
}

export function allgather<T>(channel: Channel, value: T): Soon<T[]> {
  const { size, worldPes } = channel.team;
  return exchangeParts(channel, CODE.allgather, 0, encodeOne(channel, standInFor(value, size), worldPes), (bytes) =>
    receive(channel, bytes, false, (values) => allgatherArrays(channel, value, values)),
  ) as Soon<T[]>;
}

export function gather(channel: Channel, value: unknown, root: unknown): Soon<unknown> {
  const { team } = channel;
  const to = team.checkPe(root, "root");
  const part = standInFor(value, team.size);
  const large: Large = [];
  if (part instanceof StandIn) large[to] = value as AnyElements;
  // Off the root nothing comes, so picking any PE's part gives undefined.
  return swap(
    channel,
    CODE.gather,
    to,
    encodeOne(channel, part, [team.worldPes[to]]),
    large,
    to === team.pe ? undefined : to,
  );
}

export function scatter(channel: Channel, parts: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = channel;
  const from = team.checkPe(root, "root");
  const large: Large = [];
  const source = from === team.pe ? encodeEach(channel, parts, large) : buffers.outbox;
  return swap(channel, CODE.scatter, from, source, large, from);
}

export function alltoall(channel: Channel, parts: unknown): Soon<unknown> {
  const large: Large = [];
  return swap(channel, CODE.alltoall, 0, encodeEach(channel, parts, large), large);
}

function swap(channel: Channel, code: number, root: number, source: Uint8Array, large: Large, pick?: number) {
  return exchangeParts(channel, code, root, source, (bytes) =>
    receive(channel, bytes, large.length > 0, (values) => swapArrays(channel, large, values), pick),
  );
}

/** `receivers` are the world PEs that will decode it. */
function encodeOne(channel: Channel, value: unknown, receivers: readonly number[]): Uint8Array {
  const { buffers } = channel;
  const parcels: Parcel[] = [];
  const encoded = encodeInto(value, parcels, buffers.outbox, 0);
  for (const parcel of parcels) for (const worldPe of receivers) parcel.checkTarget?.(worldPe);
  if (parcels.length > 0) countAsSent(channel, parcels, receivers.length);
  buffers.outgoing[0] = typeof encoded === "number" ? encoded : encoded.length;
  return typeof encoded === "number" ? buffers.outbox : encoded;
}

function encodeEach(channel: Channel, parts: unknown, large: Large): Uint8Array {
  const { size, worldPes } = channel.team;
  if (!Array.isArray(parts) || parts.length !== size) {
    const found = Array.isArray(parts) ? `has ${parts.length}` : `is ${show(parts)}`;
    throw new DistributedError("tensor", `parts must be an array with one entry for each of ${size} PEs, but ${found}`);
  }
  const { outbox, outgoing } = channel.buffers;
  const parcels: Parcel[] = [];
  const overflow: Uint8Array[] = [];
  let end = 0;
  let total = 0;
  for (let pe = 0; pe < size; pe++) {
    const part = standInFor(parts[pe], size);
    if (part instanceof StandIn) large[pe] = parts[pe];
    const earlier = parcels.length;
    const encoded = overflow.length > 0 ? encode(part, parcels) : encodeInto(part, parcels, outbox, end);
    for (let index = earlier; index < parcels.length; index++) parcels[index].checkTarget?.(worldPes[pe]);
    outgoing[pe] = typeof encoded === "number" ? encoded - end : encoded.length;
    total += outgoing[pe];
    if (typeof encoded === "number") end = encoded;
    else overflow.push(encoded);
  }
  const source = overflow.length > 0 ? join([outbox.subarray(0, end), ...overflow], total) : outbox;
  if (parcels.length > 0) countAsSent(channel, parcels, 1);
  return source;
}

function countAsSent(channel: Channel, parcels: Parcel[], copies: number): void {
  for (const parcel of parcels) parcel.sent(copies);
  channel.onRefusal = () => {
    for (const parcel of parcels) parcel.sent(-copies);
  };
}

function join(pieces: Uint8Array[], total: number): Uint8Array {
  const whole = allocate(total);
  let offset = 0;
  for (const piece of pieces) {
    whole.set(piece, offset);
    offset += piece.length;
  }
  return whole;
}

/** Decodes the parts, and resolves to them by PE, or to the one from `pick`. */
function receive(
  channel: Channel,
  bytes: Uint8Array,
  sendsLarge: boolean,
  moveLarge: (values: unknown[]) => Promise<void>,
  pick?: number,
): Soon<unknown> {
  const { team } = channel;
  const { incoming } = channel.buffers;
  channel.onRefusal = undefined;
  const values: unknown[] = [];
  let failure: unknown;
  let anyLarge = sendsLarge;
  for (let pe = 0, start = 0; pe < team.size; start += incoming[pe++]) {
    let value: unknown;
    try {
      const arrival = { source: team.worldPes[pe], borrowed: null };
      if (incoming[pe] > 0) value = decode(bytes, start, start + incoming[pe], arrival);
    } catch (error) {
      // The others still count on this member for the large arrays.
      failure ??= error;
    }
    anyLarge ||= value instanceof StandIn;
    values.push(value);
  }
  const result = () => {
    if (failure) throw failure;
    return pick === undefined ? values : values[pick];
  };
  return anyLarge ? moveLarge(values).then(result) : result();
}
