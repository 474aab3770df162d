// A part that is one large typed array is not serialized, which would cost two more copies. A stand-in goes in its
// place, and its elements follow, from the sender's array straight into the receiver's new one.
import { type AnyElements, DTYPES, type ElementType, elementType, elementTypeOf } from "../base/dtype.ts";
import { type HandleRef, hasProperties, PACK, registerHandleType } from "../codec/index.ts";
import { native } from "../native/index.ts";
import { newArray } from "./buffers.ts";
import { broadcastInto } from "./reductions.ts";
import type { Soon, Stepper } from "./stepper.ts";

/** Each large array takes a round of its own, so the threshold rises with the size of the team. */
const LARGE_BYTES = 8 << 10;
const LARGE_BYTES_A_MEMBER = 2 << 10;
/** Clear of the types of real handles. */
const HANDLE_TYPE = 100;
const NOTHING = new Uint8Array(0);

/** By PE. It may have holes. */
export type StandIns = (StandIn | undefined)[];

export class StandIn {
  constructor(
    readonly type: ElementType,
    readonly length: number,
    public array?: AnyElements,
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
  const array = value as AnyElements;
  return plain && !hasProperties(array) ? new StandIn(type, array.length, array) : value;
}

/** Gives each stand-in that this member has received its array: `own` for its own part, and else a new one. */
function attach({ team }: Stepper, received: unknown[], own: unknown): StandIns {
  return received.map((value, pe) => {
    if (!(value instanceof StandIn)) return undefined;
    value.array = pe === team.pe ? (own as AnyElements) : newArray(value.type, value.length);
    return value;
  });
}

/** The lengths are the stand-ins', so an array that has been detached or shrunk since is an error, and not a stall. */
function startMove(team: number, standIns: StandIns, isAllgather: boolean): number {
  const arrays = standIns.map((standIn) => standIn?.array ?? NOTHING);
  const lengths = standIns.map((standIn) => (standIn ? standIn.length * standIn.type.width : 0));
  return native.collectiveMoveArrays(team, arrays, lengths, isAllgather);
}

// Each of these three fills the arrays of the stand-ins in `received`, which is by PE.

export function broadcastArray(stepper: Stepper, value: unknown, received: unknown[], root: number): Soon<unknown> {
  return stepper.attempt(() => broadcastInto(stepper, attach(stepper, received, value)[root]?.array, root), 0, 0, 0);
}

export function allgatherArrays(stepper: Stepper, value: unknown, received: unknown[]): Soon<unknown> {
  const move = (standIns: StandIns) => stepper.runTask((team) => startMove(team, standIns, true));
  return stepper.attempt(() => move(attach(stepper, received, value)), 0, 0, 0);
}

/** Only the members that send or receive an array take part, so a lack of memory here gives the team up. */
export function exchangeArrays(stepper: Stepper, sent: StandIns, received: unknown[]): Soon<unknown> {
  const sources = received.map((_, pe) => sent[pe]);
  const targets = () => attach(stepper, received, sent[stepper.team.pe]?.array);
  return stepper.runTask((team) => startMove(team, [...sources, ...targets()], false));
}

/** What a received value stands for, once the arrays are filled. A member gets a copy of its own array. */
export function resolveStandIn(value: unknown, isOwn: boolean): unknown {
  if (!(value instanceof StandIn)) return value;
  return isOwn ? value.array?.slice() : value.array;
}
