import type {
  AnyElements,
  Bitwise,
  DType,
  Elements,
  Input,
  Operand,
  ReadonlyElements,
  ReduceOp,
  Value,
} from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";

/** The indices of a batch. */
export type Indices = Uint32Array | Int32Array | Float64Array | BigInt64Array | BigUint64Array | readonly number[];

/**
 * How indices go to PEs. "block": one range each, whose lengths differ by at most one, the longer first. "cyclic": one
 * index each in turn. `{ blockSize }`: that many each in turn.
 */
export type Distribution = "block" | "cyclic" | { blockSize: number };

/** What `create` takes beside the type and the length. */
export interface ArrayOptions<D extends DType> {
  /** The default is "block". */
  distribution?: Distribution;
  /** Every element's value, or a function that its owner calls with its index. The default is zero. */
  fill?: Input<D> | ((index: number) => Input<D>);
}

/**
 * What every kind of array can do. A call is not collective unless it says so. `for await` reads all the elements in
 * order, ahead of the loop.
 */
export interface ReadableArray<D extends DType> extends AsyncIterable<Value<D>>, Disposable {
  /** The PEs that hold its parts. */
  readonly team: Team;
  /** The type of its elements. */
  readonly dtype: D;
  /** How many elements it has on all PEs together. */
  readonly length: number;
  /** How many of them this PE owns. */
  readonly localLength: number;
  /** The PE that holds an element. */
  owner(index: number): number;
  /** Where an element lies among those of its owner. */
  localIndex(index: number): number;
  /** The index of one of this PE's elements. */
  globalIndex(localIndex: number): number;
  /** A view of the same elements, with indices relative to itself. It lasts as long as this handle. */
  subarray(begin: number, end?: number): this;
  /** Reads one element. The scalar calls of one turn travel together. */
  load(index: number): Promise<Value<D>>;
  /** As `load`, but blocks. */
  loadSync(index: number): Value<D>;
  /** Reads an element for each index, into `target` or a new typed array. */
  batchLoad(indices: Indices, target?: AnyElements<D>): Promise<Elements<D>>;
  /** Reads a range, into the target or a new typed array. */
  get(begin: number, lengthOrTarget: number | AnyElements<D>): Promise<Elements<D>>;
  /** As `get`, but blocks. */
  getSync(begin: number, lengthOrTarget: number | AnyElements<D>): Elements<D>;
  /** Exact for integers; it rejects if a number cannot hold that. Floats are added as f64s. */
  sum(): Promise<Value<D>>;
  /** Wraps for integers. Floats are multiplied as f64s. */
  product(): Promise<Value<D>>;
  /** NaN if any element is. It rejects if there are none. */
  min(): Promise<Value<D>>;
  /** NaN if any element is. It rejects if there are none. */
  max(): Promise<Value<D>>;
  /** Folds the elements with a function from `registerReduction`, which each owner runs as it would a handler. */
  reduce(name: string): Promise<Value<D>>;
  /** Lazy. Its consumers are collective, and each PE runs over the elements that it owns. */
  distIter(): DistIterator<Value<D>>;
  /** Lazy. It runs over this PE's elements alone. */
  localIter(): LocalIterator<Value<D>>;
  /** Reads all the elements in order, as typed arrays of `size`; the last may be shorter. */
  chunks(size: number): AsyncIterable<Elements<D>>;
  /** Collective, with a barrier. Nothing is copied; the old handles throw from then on, and their views are empty. */
  intoReadOnly(): Promise<ReadOnlyArray<D>>;
  /** Collective, as `intoReadOnly`. */
  intoAtomic(): Promise<AtomicArray<D>>;
  /** Collective, as `intoReadOnly`. */
  intoUnsafe(): Promise<UnsafeArray<D>>;
  /** Collective, as `intoReadOnly`. */
  intoLocalLock(): Promise<LocalLockArray<D>>;
  /** Collective, as `intoReadOnly`. */
  intoGlobalLock(): Promise<GlobalLockArray<D>>;
  /** Another handle, which keeps the array until it is released too. A handler clones an argument to keep it. */
  clone(): this;
  /** Drops this handle now, and waits for nobody. The memory goes when every PE has dropped all of its. */
  release(): void;
  /** Collective, with a barrier. Frees the array now, whatever handles there are. */
  free(): Promise<void>;
}

type Op = "add" | "sub" | "mul" | "div" | "rem" | "min" | "max" | Bitwise;
type Float<D extends DType> = D extends "f32" | "f64" ? number : never;

/** One value for all the indices, or one for each. */
type Column<D extends DType> = Input<D> | AnyElements<D> | readonly Input<D>[];
type Operands<D extends DType, O = "add"> = O extends Bitwise
  ? D extends "f32" | "f64"
    ? never
    : Column<D>
  : Column<D>;

/** `apply*` is batched by the runtime, and done by the next flush or barrier. The fetches give the previous values. */
type ElementOps<D extends DType> = {
  [O in Op as `apply${Capitalize<O>}`]: (index: number, value: Operand<D, O>) => void;
} & {
  [O in Op as `fetch${Capitalize<O>}`]: (index: number, value: Operand<D, O>) => Promise<Value<D>>;
} & {
  [O in Op as `batch${Capitalize<O>}`]: (indices: Indices, values: Operands<D, O>) => Promise<void>;
} & {
  [O in Op as `batchFetch${Capitalize<O>}`]: (
    indices: Indices,
    values: Operands<D, O>,
    target?: AnyElements<D>,
  ) => Promise<Elements<D>>;
};

/** What every kind but `ReadOnlyArray` can do. A batch with a bad index or operand changes nothing. */
export interface WritableArray<D extends DType> extends ReadableArray<D>, ElementOps<D> {
  /** Resolves when the value is visible to every PE. */
  store(index: number, value: Input<D>): Promise<void>;
  /** Batched by the runtime, and done by the next flush or barrier. */
  applyStore(index: number, value: Input<D>): void;
  /** Where an index comes twice, either value may stay. */
  batchStore(indices: Indices, values: Operands<D>): Promise<void>;
  /** Stores, and resolves to the previous value. */
  swap(index: number, value: Input<D>): Promise<Value<D>>;
  /** Stores, and resolves to the previous values. */
  batchSwap(indices: Indices, values: Operands<D>, target?: AnyElements<D>): Promise<Elements<D>>;
  /** Stores if the element has the bits of `expected`. Resolves to the previous value either way. */
  compareExchange(index: number, expected: Input<D>, value: Input<D>): Promise<Value<D>>;
  /** A `compareExchange` for each index. */
  batchCompareExchange(
    indices: Indices,
    expected: Operands<D>,
    values: Operands<D>,
    target?: AnyElements<D>,
  ): Promise<Elements<D>>;
  /** For floats: stores if the element is at most `epsilon` from `expected`. Resolves to the previous value. */
  compareExchangeEpsilon(index: number, expected: Float<D>, value: Float<D>, epsilon: number): Promise<Value<D>>;
  /** A `compareExchangeEpsilon` for each index. */
  batchCompareExchangeEpsilon(
    indices: Indices,
    expected: Operands<D>,
    values: Operands<D>,
    epsilon: Float<D>,
    target?: AnyElements<D>,
  ): Promise<Elements<D>>;
  /** Writes a range. */
  put(begin: number, source: AnyElements<D>): Promise<void>;
  /** Collective, with a barrier. Ascending, with -0 before 0 and NaN last. */
  sort(): Promise<void>;
  /** Collective, with a barrier. An inclusive prefix reduction in place, by default a sum. */
  scan(op?: ReduceOp): Promise<void>;
}

interface LocalPart<V> {
  /** This PE's elements, for use between barriers while no other PE updates them. It throws above 4 GiB. */
  readonly local: V;
  /** Some of `local`, however long that is. */
  localView(begin: number, length: number): V;
}

interface Locked<D extends DType> {
  /** Runs a synchronous body beside other readers. It may not call the array, and its view is empty afterwards. */
  read<R>(body: (local: ReadonlyElements<D>) => R): Promise<R>;
  /** As `read`, but alone under the lock. */
  write<R>(body: (local: Elements<D>) => R): Promise<R>;
}

export interface AtomicArray<D extends DType> extends WritableArray<D>, LocalPart<Elements<D>> {
  readonly kind: "atomic";
}

export interface UnsafeArray<D extends DType> extends WritableArray<D>, LocalPart<Elements<D>> {
  readonly kind: "unsafe";
}

export interface ReadOnlyArray<D extends DType> extends ReadableArray<D>, LocalPart<ReadonlyElements<D>> {
  readonly kind: "readOnly";
}

export interface LocalLockArray<D extends DType> extends WritableArray<D>, Locked<D> {
  readonly kind: "localLock";
}

export interface GlobalLockArray<D extends DType> extends WritableArray<D>, Locked<D> {
  readonly kind: "globalLock";
}

interface Kinds<D extends DType> {
  atomic: AtomicArray<D>;
  unsafe: UnsafeArray<D>;
  readOnly: ReadOnlyArray<D>;
  localLock: LocalLockArray<D>;
  globalLock: GlobalLockArray<D>;
}

export interface ArrayFactory<K extends keyof Kinds<DType>> {
  /** Collective, with a barrier. If any PE lacks the memory, or its `fill` throws, all reject. */
  create<D extends DType>(team: Team, dtype: D, length: number, options?: ArrayOptions<D>): Promise<Kinds<D>[K]>;
  /** Collective, with a barrier. Copies of the PEs' parts in PE order, each on its PE, whatever their lengths. */
  fromLocal<D extends DType>(team: Team, dtype: D, part: AnyElements<D>): Promise<Kinds<D>[K]>;
  /** Lets `instanceof` tell the kinds apart. */
  [Symbol.hasInstance](value: unknown): value is Kinds<DType>[K];
}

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
