/** A handle (team, region, array, Darc) has the method `[PACK](): HandleRef`, which may throw. */
export const PACK: unique symbol = Symbol("phyllo.pack");

/** A handle as it travels. Packing has no effect until `sent`, for a parcel may be dropped unsent. */
export interface HandleRef {
  readonly type: number;
  readonly fields: readonly number[];
  /** Throws if it may not go to this world PE. Call it before the bytes go out. */
  checkTarget?(worldPe: number): void;
  /** Called once the bytes really go out, and with a negative count for copies that nobody will decode after all. */
  sent(copies: number): void;
}

/** A handle that arrived, as its receiver gives it back. */
export interface Borrowed {
  release(): void;
}

/** What a handle learns of the message that brought it. */
export interface Arrival {
  /** A world PE. */
  readonly source: number;
  /** Where to list the handles, if the receiver may have to release them. */
  readonly borrowed: Borrowed[] | null;
  /** Set where no sender writes a handle, so that damage which looks like one has no effect on any count. */
  readonly refusesHandles?: boolean;
}

type Unpack = (fields: number[], arrival: Arrival) => object;

const unpackers = new Map<number, Unpack>();

export function registerHandleType(type: number, unpack: Unpack): void {
  if (unpackers.has(type)) throw new Error(`handle type ${type} is registered twice`);
  unpackers.set(type, unpack);
}

export function isHandle(value: object): value is { [PACK](): HandleRef } {
  return PACK in value;
}

export function unpackHandle(type: number, fields: number[], arrival: Arrival): object {
  if (arrival.refusesHandles) throw new Error("it has a handle where none can be");
  const unpack = unpackers.get(type);
  if (!unpack) throw new Error(`there is no handle type ${type}`);
  return unpack(fields, arrival);
}
