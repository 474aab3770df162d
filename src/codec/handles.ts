// A handle (to a team, region, array or Darc) is serialized as a reference to the object, never as its contents.

/** The key of a handle's method that makes its reference. The method may throw, as when the handle was freed. */
export const PACK: unique symbol = Symbol("phyllo.pack");

export interface Handle {
  [PACK](): HandleRef;
}

/** A handle reference. Making one changes no reference count until `sent` is called, as it may be dropped unsent. */
export interface HandleRef {
  readonly type: number;
  readonly fields: readonly number[];
  /** Throws if the handle may not go to this world PE. Call it before the bytes go out. */
  checkTarget?(worldPe: number): void;
  /** Called once the bytes go out, and with a negative count for copies that nobody will deserialize after all. */
  sent(copies: number): void;
}

/** A handle that arrived in a message, and that the runtime may release on the receiver's behalf. */
export interface Borrowed {
  release(): void;
}

/** The message in which a handle reference arrived. */
export interface Arrival {
  /** The world PE that sent it. */
  readonly source: number;
  /** Where to list the handles, if the receiver may have to release them. */
  readonly borrowed: Borrowed[] | null;
  /** Set where no sender writes a handle, so that corrupt bytes which look like one change no reference count. */
  readonly refusesHandles?: boolean;
}

type Unpack = (fields: number[], arrival: Arrival) => object;

const unpackers = new Map<number, Unpack>();

export function registerHandleType(type: number, unpack: Unpack): void {
  if (unpackers.has(type)) throw new Error(`handle type ${type} is registered twice`);
  unpackers.set(type, unpack);
}

export function unpackHandle(type: number, fields: number[], arrival: Arrival): object {
  if (arrival.refusesHandles) throw new Error("it has a handle where none can be");
  const unpack = unpackers.get(type);
  if (!unpack) throw new Error(`there is no handle type ${type}`);
  return unpack(fields, arrival);
}
