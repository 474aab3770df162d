// A part that is one large typed array is not encoded, which would cost two more copies. A stand-in goes in its place,
// and its elements follow, from the sender's array straight into the receiver's new one.
import {
  type AnyElements,
  DTYPES,
  type Elements,
  type ElementType,
  elementType,
  elementTypeOf,
} from "../base/dtype.ts";
import { hasProperties, PACK, type Parcel, registerHandleType } from "../codec/index.ts";
import { newArray } from "./buffers.ts";
import type { Channel } from "./channel.ts";
import { broadcastInto } from "./reductions.ts";
import { CODE } from "./signature.ts";

/** Each large array takes a step of its own, so the bar rises with the size of the team. */
const LARGE_BYTES = 8 << 10;
const LARGE_BYTES_A_MEMBER = 2 << 10;
/** Clear of the types of real handles. */
const HANDLE_TYPE = 100;
const NOTHING = new Uint8Array(0);

export class StandIn {
  constructor(
    readonly type: ElementType,
    readonly length: number,
  ) {}

  [PACK](): Parcel {
    return { type: HANDLE_TYPE, fields: [this.type.code, this.length], sent() {} };
  }

  newArray(): Elements {
    return newArray(this.type, this.length);
  }
}

registerHandleType(HANDLE_TYPE, ([code, length]) => new StandIn(elementType(DTYPES[code]), length));

/** What to encode for a value. A subclass, such as Buffer, or an array with properties is left to the codec. */
export function standInFor(value: unknown, teamSize: number): unknown {
  if (!ArrayBuffer.isView(value) || value.byteLength <= LARGE_BYTES + LARGE_BYTES_A_MEMBER * teamSize) return value;
  const type = elementTypeOf(value);
  const plain = type && Object.getPrototypeOf(value) === (type.Array as unknown as { prototype: object }).prototype;
  return plain && !hasProperties(value) ? new StandIn(type, (value as AnyElements).length) : value;
}

/** Replaces the stand-ins in `received`, which is by PE and the same on all members. `own` is what this one passed. */
export async function shareArrays(channel: Channel, own: unknown, received: unknown[]): Promise<void> {
  const self = channel.team.pe;
  const sends = received[self] instanceof StandIn;
  for (const [pe, standIn] of received.entries()) {
    if (!(standIn instanceof StandIn)) continue;
    const share = () => broadcastInto(channel, pe === self ? own : standIn.newArray(), pe);
    received[pe] = await channel.attempt(share, 0, 0, 0);
  }
  if (sends) received[self] = (own as AnyElements).slice();
}

/** Sends the `large` arrays, and replaces the stand-ins in `received`. Both are by PE, and may have holes. */
export async function swapArrays(
  channel: Channel,
  large: (AnyElements | undefined)[],
  received: unknown[],
): Promise<void> {
  const { pe, size } = channel.team;
  const { lengths, outgoing, incoming } = channel.buffers;
  for (let distance = 1; distance < size; distance++) {
    const from = (pe + size - distance) % size;
    const [source, standIn] = [large[(pe + distance) % size], received[from]];
    if (!source && !(standIn instanceof StandIn)) continue;
    let target: Elements | undefined;
    try {
      if (standIn instanceof StandIn) target = standIn.newArray();
    } catch (error) {
      throw channel.abandon(error);
    }
    outgoing[0] = source?.byteLength ?? 0;
    incoming[0] = target?.byteLength ?? 0;
    await channel.step(CODE.pair, distance, 0, () => {}, source ?? NOTHING, target, lengths);
    if (target) received[from] = target;
  }
  if (large[pe]) received[pe] = large[pe].slice();
}

/** As `shareArrays`. Where broadcasts would save no traffic between hosts, members swap directly, all at once. */
export function allgatherArrays(channel: Channel, own: unknown, received: unknown[]): Promise<void> {
  const { pe, size, worldPes, runtime } = channel.team;
  if (size > 2 && !worldPes.every((worldPe) => runtime.isMapped(worldPe))) return shareArrays(channel, own, received);
  return swapArrays(channel, received[pe] instanceof StandIn ? worldPes.map(() => own as AnyElements) : [], received);
}
