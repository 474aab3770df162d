import type { DType, Elements, Input } from "../../../base/dtype.ts";
import type { AtomicArray, Distribution } from "../types.ts";

/**
 * Runs over an array's elements, each on its owner. Callbacks get the element's index. The stages are lazy. The consumers
 * are collective, begin and end with a barrier, and reject on every PE if a callback throws on any.
 */
export interface DistIterator<T> {
  /** Replaces each value. */
  map<U>(f: (value: T, index: number) => U): DistIterator<U>;
  /** Keeps the values for which `f` is true. */
  filter(f: (value: T, index: number) => boolean): DistIterator<T>;
  /** Replaces each value, and drops those that become undefined or null. */
  filterMap<U>(f: (value: T, index: number) => U | undefined | null): DistIterator<U>;
  /** Drops the first `count` values of all PEs together, in index order. */
  skip(count: number): DistIterator<T>;
  /** Keeps the first `count` values of all PEs together, in index order. */
  take(count: number): DistIterator<T>;
  /** Keeps the first value and every `step`th after it, in index order. */
  stepBy(step: number): DistIterator<T>;
  /** Collective. Async bodies run side by side, and all are awaited. */
  forEach(f: (value: T, index: number) => unknown): Promise<void>;
  /** Collective. `f` must be associative, and on a cyclic array commutative too. Every PE gets the result. */
  reduce(f: (a: T, b: T) => T, identity: T): Promise<T>;
  /** Collective. Every PE gets the result. */
  count(): Promise<number>;
  /** Collective. Adds numbers or bigints. Every PE gets the result. */
  sum(this: DistIterator<number | bigint>): Promise<T extends bigint ? bigint : number>;
  /** Collective. A new array of the values in index order, by default in blocks. */
  collect<D extends DType>(
    this: DistIterator<Input<D>>,
    dtype: D,
    distribution?: Distribution,
  ): Promise<AtomicArray<D>>;
}

/** Runs over this PE's elements, in order. Callbacks get the local index. Nothing here is collective. */
export interface LocalIterator<T> {
  /** Replaces each value. */
  map<U>(f: (value: T, index: number) => U): LocalIterator<U>;
  /** Keeps the values for which `f` is true. */
  filter(f: (value: T, index: number) => boolean): LocalIterator<T>;
  /** Replaces each value, and drops those that become undefined or null. */
  filterMap<U>(f: (value: T, index: number) => U | undefined | null): LocalIterator<U>;
  /** Drops the first `count` values. */
  skip(count: number): LocalIterator<T>;
  /** Keeps the first `count` values. */
  take(count: number): LocalIterator<T>;
  /** Keeps the first value and every `step`th after it. */
  stepBy(step: number): LocalIterator<T>;
  /** Groups the values by `size`; the last group may be shorter. Each has the index of its first value. */
  chunks(size: number): LocalIterator<T[]>;
  /** Pairs the values with another iterator's, until either ends. The arrays must have one length and layout. */
  zip<U>(other: LocalIterator<U>): LocalIterator<[T, U]>;
  /** Async bodies run side by side, and all are awaited. */
  forEach(f: (value: T, index: number) => unknown): Promise<void>;
  /** Folds the values in order. */
  reduce<U = T>(f: (total: U, value: T) => U, identity: U): Promise<U>;
  /** How many values there are. */
  count(): Promise<number>;
  /** Adds numbers or bigints. */
  sum(this: LocalIterator<number | bigint>): Promise<T extends bigint ? bigint : number>;
  /** The values as a plain array. */
  collect(): Promise<T[]>;
  /** The values as a typed array. */
  collect<D extends DType>(this: LocalIterator<Input<D>>, dtype: D): Promise<Elements<D>>;
}
