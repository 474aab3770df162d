// The collectives that carry any message value.
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import {
  COLLECTIVE_ALLGATHER,
  COLLECTIVE_ALLTOALL,
  COLLECTIVE_BROADCAST,
  COLLECTIVE_GATHER,
  COLLECTIVE_SCATTER,
} from "../base/generated/collective.ts";
import { deserialize, type HandleRef, serialize, serializeInto } from "../codec/index.ts";
import { allocate } from "./buffers.ts";
import {
  allgatherArrays,
  broadcastArray,
  exchangeArrays,
  resolveStandIn,
  StandIn,
  type StandIns,
  standInFor,
} from "./large-arrays.ts";
import { exchangeParts } from "./parts.ts";
import type { Soon, Stepper } from "./stepper.ts";

export function broadcast(stepper: Stepper, value: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = stepper;
  const from = team.checkPe(root, "root");
  const source = from === team.pe ? serializeOne(stepper, standInFor(value, team.size), team.worldPes) : buffers.outbox;
  return exchangeParts(stepper, COLLECTIVE_BROADCAST, from, source, (bytes) =>
    receive(stepper, bytes, false, (values) => broadcastArray(stepper, value, values, from), from),
  );
}

export function allgather<T>(stepper: Stepper, value: T): Soon<T[]> {
  const { size, worldPes } = stepper.team;
  const source = serializeOne(stepper, standInFor(value, size), worldPes);
  return exchangeParts(stepper, COLLECTIVE_ALLGATHER, 0, source, (bytes) =>
    receive(stepper, bytes, false, (values) => allgatherArrays(stepper, value, values)),
  ) as Soon<T[]>;
}

export function gather(stepper: Stepper, value: unknown, root: unknown): Soon<unknown> {
  const { team } = stepper;
  const to = team.checkPe(root, "root");
  const part = standInFor(value, team.size);
  const large: StandIns = [];
  if (part instanceof StandIn) large[to] = part;
  const source = serializeOne(stepper, part, [team.worldPes[to]]);
  // The other members receive nothing, so picking any PE's part gives them undefined.
  return exchange(stepper, COLLECTIVE_GATHER, to, source, large, to === team.pe ? undefined : to);
}

export function scatter(stepper: Stepper, parts: unknown, root: unknown): Soon<unknown> {
  const { team, buffers } = stepper;
  const from = team.checkPe(root, "root");
  const large: StandIns = [];
  const source = from === team.pe ? serializeEach(stepper, parts, large) : buffers.outbox;
  return exchange(stepper, COLLECTIVE_SCATTER, from, source, large, from);
}

export function alltoall(stepper: Stepper, parts: unknown): Soon<unknown> {
  const large: StandIns = [];
  return exchange(stepper, COLLECTIVE_ALLTOALL, 0, serializeEach(stepper, parts, large), large);
}

function exchange(stepper: Stepper, code: number, root: number, source: Uint8Array, large: StandIns, pick?: number) {
  return exchangeParts(stepper, code, root, source, (bytes) =>
    receive(stepper, bytes, large.length > 0, (values) => exchangeArrays(stepper, large, values), pick),
  );
}

/** `receivers` are the world PEs that will deserialize it. */
function serializeOne(stepper: Stepper, value: unknown, receivers: readonly number[]): Uint8Array {
  const { buffers } = stepper;
  const refs: HandleRef[] = [];
  const serialized = serializeInto(value, refs, buffers.outbox, 0);
  for (const ref of refs) for (const worldPe of receivers) ref.checkTarget?.(worldPe);
  if (refs.length > 0) countAsSent(stepper, refs, receivers.length);
  buffers.outgoing[0] = typeof serialized === "number" ? serialized : serialized.length;
  return typeof serialized === "number" ? buffers.outbox : serialized;
}

function serializeEach(stepper: Stepper, parts: unknown, large: StandIns): Uint8Array {
  const { size, worldPes } = stepper.team;
  if (!Array.isArray(parts) || parts.length !== size) {
    const found = Array.isArray(parts) ? `has ${parts.length}` : `is ${show(parts)}`;
    throw new DistributedError("tensor", `parts must be an array with one entry for each of ${size} PEs, but ${found}`);
  }
  const { outbox, outgoing } = stepper.buffers;
  const refs: HandleRef[] = [];
  const overflow: Uint8Array[] = [];
  let end = 0;
  let total = 0;
  for (let pe = 0; pe < size; pe++) {
    const part = standInFor(parts[pe], size);
    if (part instanceof StandIn) large[pe] = part;
    const earlier = refs.length;
    const serialized = overflow.length > 0 ? serialize(part, refs) : serializeInto(part, refs, outbox, end);
    for (let index = earlier; index < refs.length; index++) refs[index].checkTarget?.(worldPes[pe]);
    outgoing[pe] = typeof serialized === "number" ? serialized - end : serialized.length;
    total += outgoing[pe];
    if (typeof serialized === "number") end = serialized;
    else overflow.push(serialized);
  }
  const source = overflow.length > 0 ? join([outbox.subarray(0, end), ...overflow], total) : outbox;
  if (refs.length > 0) countAsSent(stepper, refs, 1);
  return source;
}

function countAsSent(stepper: Stepper, refs: HandleRef[], copies: number): void {
  for (const ref of refs) ref.sent(copies);
  stepper.onRefusal = () => {
    for (const ref of refs) ref.sent(-copies);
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

/** Deserializes the parts, and resolves to them by PE, or to the one from `pick`. */
function receive(
  stepper: Stepper,
  bytes: Uint8Array,
  sendsLarge: boolean,
  moveLarge: (values: unknown[]) => Soon<unknown>,
  pick?: number,
): Soon<unknown> {
  const { team } = stepper;
  const { incoming } = stepper.buffers;
  stepper.onRefusal = undefined;
  const values: unknown[] = [];
  let failure: unknown;
  let anyLarge = sendsLarge;
  for (let pe = 0, start = 0; pe < team.size; start += incoming[pe++]) {
    let value: unknown;
    try {
      const arrival = { source: team.worldPes[pe], borrowed: null };
      if (incoming[pe] > 0) value = deserialize(bytes, start, start + incoming[pe], arrival);
    } catch (error) {
      // The others still count on this member for the large arrays.
      failure ??= error;
    }
    anyLarge ||= value instanceof StandIn;
    values.push(value);
  }
  const result = (parts: unknown[]) => {
    if (failure) throw failure;
    return pick === undefined ? parts : parts[pick];
  };
  if (!anyLarge) return result(values);
  const resolved = () => values.map((value, pe) => resolveStandIn(value, pe === team.pe));
  return Promise.resolve(moveLarge(values)).then(() => result(resolved()));
}
