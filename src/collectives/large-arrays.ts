// A part that is one large typed array is not serialized, which would cost two more copies. A stand-in goes in its
// place, and its elements follow, from the sender's array straight into the receiver's new one.
import {
  type AnyElements,
  DTYPES,
  type Elements,
  type ElementType,
  elementType,
  elementTypeOf,
} from "../base/dtype.ts";
import { type HandleRef, hasProperties, PACK, registerHandleType } from "../codec/index.ts";
import { native } from "../native/index.ts";
import { newArray } from "./buffers.ts";
import { broadcastInto } from "./reductions.ts";
import type { Stepper } from "./stepper.ts";

/** Each large array takes a round of its own, so the threshold rises with the size of the team. */
const LARGE_BYTES = 8 << 10;
const LARGE_BYTES_A_MEMBER = 2 << 10;
/** Clear of the types of real handles. */
const HANDLE_TYPE = 100;
const NOTHING = new Uint8Array(0);

/** By PE, the arrays that this member sends after their stand-ins. It may have holes. */
export type LargeArrays = (AnyElements | undefined)[];

export class StandIn {
  constructor(
    readonly type: ElementType,
    readonly length: number,
  ) {}

  [PACK](): HandleRef {
    return { type: HANDLE_TYPE, fields: [this.type.code, this.length], sent() {} };
  }
}

registerHandleType(HANDLE_TYPE, ([code, length]) => new StandIn(elementType(DTYPES[code]), length));

/** What to serialize for a value. A subclass, such as Buffer, or an array with properties is left to the codec. */
export function standInFor(value: unknown, teamSize: number): unknown {
  if (!ArrayBuffer.isView(value) || value.byteLength <= LARGE_BYTES + LARGE_BYTES_A_MEMBER * teamSize) return value;
  const type = elementTypeOf(value);
  const plain = type && Object.getPrototypeOf(value) === (type.Array as unknown as { prototype: object }).prototype;
  return plain && !hasProperties(value) ? new StandIn(type, (value as AnyElements).length) : value;
}

/** Replaces the other members' stand-ins in `received` with new arrays. Returns those by PE, and `own` for this PE. */
function makeTargets({ team }: Stepper, received: unknown[], own: AnyElements = NOTHING): AnyElements[] {
  return received.map((value, pe) => {
    if (pe === team.pe) return own;
    if (!(value instanceof StandIn)) return NOTHING;
    received[pe] = newArray(value.type, value.length);
    return received[pe] as Elements;
  });
}

/** Here and below, `received` is by PE, and has its stand-ins replaced. `value` is what this member passed. */
export async function broadcastArray(stepper: Stepper, value: unknown, received: unknown[], root: number) {
  const own = root === stepper.team.pe ? (value as AnyElements) : undefined;
  await stepper.attempt(() => broadcastInto(stepper, makeTargets(stepper, received, own)[root], root), 0, 0, 0);
  if (own) received[root] = own.slice();
}

export async function allgatherArrays(stepper: Stepper, value: unknown, received: unknown[]): Promise<void> {
  const own = received[stepper.team.pe] instanceof StandIn ? (value as AnyElements) : undefined;
  const move = () => {
    const arrays = makeTargets(stepper, received, own);
    return stepper.runTask((team) => native.collectiveMoveArrays(team, arrays, true));
  };
  await stepper.attempt(move, 0, 0, 0);
  if (own) received[stepper.team.pe] = own.slice();
}

/** Only the members that send or receive an array take part, so a lack of memory here gives the team up. */
export async function exchangeArrays(stepper: Stepper, large: LargeArrays, received: unknown[]): Promise<void> {
  const sources = received.map((_, pe) => large[pe] ?? NOTHING);
  await stepper.runTask((team) =>
    native.collectiveMoveArrays(team, [...sources, ...makeTargets(stepper, received)], false),
  );
  const own = large[stepper.team.pe];
  if (own) received[stepper.team.pe] = own.slice();
}
