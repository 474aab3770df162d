// The collectives that carry any message value.
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { decode, encode, encodeInto, type Parcel } from "../codec/index.ts";
import type { Channel, Soon } from "./channel.ts";
import { allocate, exchangeParts } from "./parts.ts";
import { CODE } from "./signature.ts";

export function broadcast(channel: Channel, value: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = channel;
  const from = team.checkPe(root, "root");
  const source = from === team.pe ? encodeOne(channel, value, team.size) : buffers.outbox;
  return exchangeParts(channel, CODE.broadcast, from, source, decodeRoots);
}

export function allgather<T>(channel: Channel, value: T): Soon<T[]> {
  return exchangeParts(channel, CODE.allgather, 0, encodeOne(channel, value, channel.team.size), decodeAll) as Soon<
    T[]
  >;
}

export function gather(channel: Channel, value: unknown, root: unknown): Soon<unknown[] | undefined> {
  const to = channel.team.checkPe(root, "root");
  const receive = to === channel.team.pe ? decodeAll : () => undefined;
  return exchangeParts<unknown[] | undefined>(channel, CODE.gather, to, encodeOne(channel, value, 1), receive);
}

export function scatter(channel: Channel, parts: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = channel;
  const from = team.checkPe(root, "root");
  const source = from === team.pe ? encodeEach(channel, parts) : buffers.outbox;
  return exchangeParts(channel, CODE.scatter, from, source, decodeRoots);
}

export function alltoall(channel: Channel, parts: unknown): Soon<unknown[]> {
  return exchangeParts(channel, CODE.alltoall, 0, encodeEach(channel, parts), decodeAll);
}

/** `copies` is how many members will decode it. */
function encodeOne({ buffers }: Channel, value: unknown, copies: number): Uint8Array {
  const parcels: Parcel[] = [];
  const encoded = encodeInto(value, parcels, buffers.outbox, 0);
  for (const parcel of parcels) parcel.sent(copies);
  buffers.outgoing[0] = typeof encoded === "number" ? encoded : encoded.length;
  return typeof encoded === "number" ? buffers.outbox : encoded;
}

function encodeEach({ buffers: { outbox, outgoing }, team: { size } }: Channel, parts: unknown): Uint8Array {
  if (!Array.isArray(parts) || parts.length !== size) {
    const found = Array.isArray(parts) ? `has ${parts.length}` : `is ${show(parts)}`;
    throw new DistributedError("tensor", `parts must be an array with one entry for each of ${size} PEs, but ${found}`);
  }
  const parcels: Parcel[] = [];
  const overflow: Uint8Array[] = [];
  let [end, total] = [0, 0];
  for (let pe = 0; pe < size; pe++) {
    const encoded = overflow.length > 0 ? encode(parts[pe], parcels) : encodeInto(parts[pe], parcels, outbox, end);
    outgoing[pe] = typeof encoded === "number" ? encoded - end : encoded.length;
    total += outgoing[pe];
    if (typeof encoded === "number") end = encoded;
    else overflow.push(encoded);
  }
  const source = overflow.length > 0 ? join([outbox.subarray(0, end), ...overflow], total) : outbox;
  for (const parcel of parcels) parcel.sent(1);
  return source;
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

function decodeRoots(bytes: Uint8Array, { buffers, team, root }: Channel): unknown {
  return decode(bytes, 0, buffers.incoming[root], { source: team.worldPes[root], borrowed: null });
}

function decodeAll(bytes: Uint8Array, { buffers: { incoming }, team }: Channel): unknown[] {
  const values: unknown[] = [];
  for (let pe = 0, start = 0; pe < team.size; start += incoming[pe++]) {
    values.push(decode(bytes, start, start + incoming[pe], { source: team.worldPes[pe], borrowed: null }));
  }
  return values;
}
