import type { DType } from "../../base/dtype.ts";
import { CLASSES, wrap } from "./classes.ts";
import { create, fromLocal } from "./create.ts";
import type { Kind } from "./kind.ts";
import type * as types from "./types.ts";

export { registerReduction } from "./named-reductions.ts";
export type {
  ArrayOptions,
  DistIterator,
  Distribution,
  Indices,
  LocalIterator,
  ReadableArray,
  WritableArray,
} from "./types.ts";

function factory<K extends Kind>(kind: K): types.ArrayFactory<K> {
  return {
    create: async (team, dtype, length, options) => wrap(await create(kind, team, dtype, length, options)) as never,
    fromLocal: async (...args) => wrap(await fromLocal(kind, ...args)) as never,
    [Symbol.hasInstance]: (value): value is never => value instanceof CLASSES[kind],
  };
}

/** An array whose every element operation is atomic. */
export type AtomicArray<D extends DType> = types.AtomicArray<D>;
/** Makes arrays whose every element operation is atomic. */
export const AtomicArray: types.ArrayFactory<"atomic"> = factory("atomic");

/** An array on which racing updates of one element may be lost. */
export type UnsafeArray<D extends DType> = types.UnsafeArray<D>;
/** Makes arrays on which racing updates of one element may be lost. */
export const UnsafeArray: types.ArrayFactory<"unsafe"> = factory("unsafe");

/** An array that cannot change. */
export type ReadOnlyArray<D extends DType> = types.ReadOnlyArray<D>;
/** Makes arrays that cannot change. */
export const ReadOnlyArray: types.ArrayFactory<"readOnly"> = factory("readOnly");

/** An array with a readers-writer lock for each PE's part. */
export type LocalLockArray<D extends DType> = types.LocalLockArray<D>;
/** Makes arrays with a readers-writer lock for each PE's part. */
export const LocalLockArray: types.ArrayFactory<"localLock"> = factory("localLock");

/** An array with one readers-writer lock for the whole. */
export type GlobalLockArray<D extends DType> = types.GlobalLockArray<D>;
/** Makes arrays with one readers-writer lock for the whole. */
export const GlobalLockArray: types.ArrayFactory<"globalLock"> = factory("globalLock");
