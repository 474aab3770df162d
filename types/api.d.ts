interface ArrayTypes<B extends ArrayBufferLike> {
  i8: Int8Array<B>;
  u8: Uint8Array<B>;
  i16: Int16Array<B>;
  u16: Uint16Array<B>;
  i32: Int32Array<B>;
  u32: Uint32Array<B>;
  i64: BigInt64Array<B>;
  u64: BigUint64Array<B>;
  f32: Float32Array<B>;
  f64: Float64Array<B>;
}
/** The name of an element type. */
export type DType = keyof ArrayTypes<ArrayBuffer>;
/** The typed array of an element type. */
export type Elements<D extends DType = DType> = ArrayTypes<ArrayBuffer>[D];
/** What calls accept: elements over any kind of buffer. */
export type AnyElements<D extends DType = DType> = ArrayTypes<ArrayBufferLike>[D];
/** A typed array without the members that could change it. */
export type ReadonlyElements<D extends DType> = Readonly<Omit<Elements<D>, "set" | "fill" | "sort" | "reverse" | "copyWithin" | "subarray" | "buffer">>;
/** One element: a bigint for the 64-bit integer types, and else a number. */
export type Value<D extends DType> = D extends "i64" | "u64" ? bigint : number;
/** One element as an argument. 64-bit types also take a safe integer. */
export type Input<D extends DType> = Value<D> | number;
/** How a reduction combines elements. */
export type ReduceOp = "sum" | "product" | "min" | "max" | "mean" | "and" | "or" | "xor";
type Bitwise = "and" | "or" | "xor" | "shl" | "shr";
/** An operand of operation `O`. Floats have no bitwise operations. */
type Operand<D extends DType, O> = O extends Bitwise ? (D extends "f32" | "f64" ? never : Input<D>) : Input<D>;
/** The category of an error. */
export type ErrorKind = "processGroup" | "communication" | "topology" | "parallelism" | "recovery" | "tensor" | "network" | "configuration" | "runtime" | "integration";
/** What a `DistributedError` may carry beside its kind and message. */
interface ErrorDetails {
  pes?: readonly number[];
  cause?: unknown;
  backend?: string;
  strategy?: string;
  library?: string;
}
/** Every error that Phyllo itself raises. */
export declare class DistributedError extends Error {
  readonly name = "DistributedError";
  readonly kind: ErrorKind;
  /** The world PEs at fault, where known. */
  readonly pes: readonly number[];
  /** The transport, on a communication error. */
  readonly backend?: string;
  /** The form of parallelism, on a parallelism error. */
  readonly strategy?: string;
  /** The library at fault, on an integration error. */
  readonly library?: string;
  constructor(kind: ErrorKind, message: string, details?: ErrorDetails);
  /** True for network, recovery, communication and runtime errors. */
  get recoverable(): boolean;
  /** True for processGroup, communication and network errors. */
  get requiresReinit(): boolean;
}
/** What `init` takes. A flag of `phyllo run` or a `PHYLLO_*` variable overrides the option of the same meaning. */
export interface InitOptions {
  /** Under plain `bun run`, restarts the program as that many PEs. Ignored under a launcher. */
  pes?: number;
  /** "auto": mapped memory within a host, libfabric between hosts. "fabric": libfabric for every pair. */
  transport?: "auto" | "shm" | "fabric";
  /** The libfabric provider, such as "verbs;ofi_rxm". */
  provider?: string;
  /** The libfabric domain, such as "mlx5_0". */
  domain?: string;
  /** The network interface, such as "eth0". */
  interface?: string;
  /** The bytes that each PE takes at the start, or a size such as "4GiB". A static heap never grows past it. */
  heapSize?: number | string;
  /** Whether the heap grows on demand or is fixed at `heapSize`. */
  heapMode?: "dynamic" | "static";
  /** A collective, call or other wait that lasts longer prints a warning that names the missing PEs. */
  stallWarningMs?: number;
  /** A collective, call or other wait that lasts longer fails and names the missing PEs. */
  timeoutMs?: number;
  /** A host that is silent for longer counts as lost. */
  heartbeatTimeoutMs?: number;
  /** Writes one Chrome trace of the whole job to this file. */
  trace?: string;
  /** Prints each PE's bytes, messages and time spent waiting when the job ends. */
  stats?: boolean;
  /** With `pes`, starts each line of output with its PE's number. */
  tagOutput?: boolean;
  /** With `pes`, how long a program that handles SIGTERM or Ctrl-C has before it is killed. */
  gracePeriodMs?: number;
  /** Ties each PE to its own share of the host's cores. Left out, that is done if each can have a CPU. */
  bind?: boolean;
}
/** The parts that a member received, in one array, and the number of elements that came from each PE. */
export interface Flat<T> {
  data: T;
  counts: number[];
}
/** What a reduction takes. A number counts as an f64, and a bigint as an i64. */
type Reducible = number | bigint | AnyElements;
/** The result of reducing a `T`. */
type Widen<T> = T extends number ? number : T extends bigint ? bigint : T;
/**
 * A team's collectives. Several may be outstanding; they match in the order of their calls. If the members disagree,
 * or one passes a bad argument, the call rejects on all of them. Arguments are borrowed until the promise settles.
 *
 * A `target` takes a result in place of a new array, which is quicker for a large one. It has the data's type and does
 * not overlap it. If it is longer than the result, that is a view of its start.
 */
declare class TeamCollectives {
  #private;
  /** Collective. All members' earlier work on this team is done, messages sent by handlers included. */
  barrier(): Promise<void>;
  /** Collective. Combines the members' data, by default to its sum. A typed array changes in place. */
  allreduce<T extends Reducible>(data: T, op?: ReduceOp): Promise<Widen<T>>;
  /** Collective. As `allreduce` on the root. The others get undefined, and their data stays as it is. */
  reduce<T extends Reducible>(data: T, root: number, op?: ReduceOp): Promise<Widen<T> | undefined>;
  /**
   * Collective. Combines the data of the PEs up to this one, in place for a typed array. An exclusive scan leaves this
   * PE's own out, and gives PE 0 the operator's identity.
   */
  scan<T extends Reducible>(data: T, op?: ReduceOp, options?: {
    exclusive?: boolean;
  }): Promise<Widen<T>>;
  /** Collective. Overwrites `data` with the root's, which has the same type and length, and resolves to it. */
  broadcastInto<T extends AnyElements>(data: T, root: number): Promise<T>;
  /**
   * Collective. Resolves to this PE's block of the reduction, in `target` or a new array, and leaves `data` as it is.
   * The blocks' lengths differ by at most one, and the longer come first.
   */
  reduceScatter<T extends AnyElements>(data: T, op?: ReduceOp, target?: T): Promise<T>;
  /** Collective. Resolves to a copy of the root's value, on the root too. The others' `data` is ignored. */
  broadcast<T>(data: T | undefined, root: number): Promise<T>;
  /** Collective. Resolves to copies of all members' values, in PE order. */
  allgather<T>(data: T): Promise<T[]>;
  /** Collective. As `allgather` on the root, and undefined on the others. */
  gather<T>(data: T, root: number): Promise<T[] | undefined>;
  /** Collective. Resolves to this PE's entry of the root's `parts`. The others' `parts` is ignored. */
  scatter<T>(parts: readonly T[] | undefined, root: number): Promise<T>;
  /** Collective. Sends `parts[pe]` to each PE, and resolves to what each sent to this one, in PE order. */
  alltoall<T>(parts: readonly T[]): Promise<T[]>;
  /** Collective. Joins the members' arrays, which have one type and any lengths, in PE order, in `target` or a new one. */
  allgatherFlat<T extends AnyElements>(data: T, target?: T): Promise<Flat<T>>;
  /** Collective. As `allgatherFlat` on the root. The others get undefined, and their `target` is ignored. */
  gatherFlat<T extends AnyElements>(data: T, root: number, target?: T): Promise<Flat<T> | undefined>;
  /**
   * Collective. Cuts the root's `data` into parts of `counts[pe]` elements, or into equal ones, and resolves to this
   * PE's, in `target` or a new array. Of the others' `data` only the type counts, and their `counts` is ignored.
   */
  scatterFlat<T extends AnyElements>(data: T, root: number, counts?: ArrayLike<number>, target?: T): Promise<T>;
  /**
   * Collective. Cuts `data` into parts of `counts[pe]` elements, or into equal ones, and sends each PE its part.
   * Resolves to the parts sent to this PE, joined in PE order, in `target` or a new array.
   */
  alltoallFlat<T extends AnyElements>(data: T, counts?: ArrayLike<number>, target?: T): Promise<Flat<T>>;
}
/** A team, a world or a process group, to the calls that need nothing of it but who is in it. */
interface TeamLike {
  /** This PE's number in the team, from 0. */
  readonly pe: number;
  /** How many PEs the team has. */
  readonly size: number;
  /** Each member's number in the world, by its number in the team. */
  readonly worldPes: readonly number[];
}
/** Every `stride`th PE from `start`, `count` in all. */
export interface PeRange {
  start: number;
  /** The default is 1. */
  stride?: number;
  count: number;
}
/** Some PEs that work together. A call is collective if every member must make it, in the same order. */
export interface Team extends TeamLike, Pick<TeamCollectives, keyof TeamCollectives> {
  /** What errors call it: "world", or "world/2" for a team made from that. */
  readonly name: string;
  /** Not collective. This PE's earlier writes are visible at their targets, and the handlers of its messages have started. */
  flush(): Promise<void>;
  /** Collective. One team for each color, ordered by `key` and then by PE. A null color joins no team. */
  split(color: number | null, key?: number): Promise<Team | null>;
  /** Collective. A team of the listed PEs, in that order. Null on a PE that is not listed. */
  subteam(pes: readonly number[] | PeRange): Promise<Team | null>;
  /** Not collective. The number that this team's PE `pe` has in `other`, or null if it is not a member. */
  translate(pe: number, other: TeamLike): number | null;
  /** Not collective. Zero-filled local memory that collectives and transfers use without a copy. */
  buffer<D extends DType>(dtype: D, length: number): Elements<D>;
  /** Collective, with a barrier. Frees the team with its messages, regions, arrays and Darcs, but not its subteams. */
  free(): Promise<void>;
}
/** The indices of a batch. */
export type Indices = Uint32Array | Int32Array | Float64Array | BigInt64Array | BigUint64Array | readonly number[];
/**
 * How indices go to PEs. "block": one range each, whose lengths differ by at most one, the longer first. "cyclic": one
 * index each in turn. `{ blockSize }`: that many each in turn.
 */
export type Distribution = "block" | "cyclic" | {
  blockSize: number;
};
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
  intoReadOnly(): Promise<ReadOnlyArray$1<D>>;
  /** Collective, as `intoReadOnly`. */
  intoAtomic(): Promise<AtomicArray$1<D>>;
  /** Collective, as `intoReadOnly`. */
  intoUnsafe(): Promise<UnsafeArray$1<D>>;
  /** Collective, as `intoReadOnly`. */
  intoLocalLock(): Promise<LocalLockArray$1<D>>;
  /** Collective, as `intoReadOnly`. */
  intoGlobalLock(): Promise<GlobalLockArray$1<D>>;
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
type Operands<D extends DType, O = "add"> = O extends Bitwise ? D extends "f32" | "f64" ? never : Column<D> : Column<D>;
/** `apply*` is batched by the runtime, and done by the next flush or barrier. The fetches give the previous values. */
type ElementOps<D extends DType> = { [O in Op as `apply${Capitalize<O>}`]: (index: number, value: Operand<D, O>) => void; } & { [O in Op as `fetch${Capitalize<O>}`]: (index: number, value: Operand<D, O>) => Promise<Value<D>>; } & { [O in Op as `batch${Capitalize<O>}`]: (indices: Indices, values: Operands<D, O>) => Promise<void>; } & { [O in Op as `batchFetch${Capitalize<O>}`]: (indices: Indices, values: Operands<D, O>, target?: AnyElements<D>) => Promise<Elements<D>>; };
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
  batchCompareExchange(indices: Indices, expected: Operands<D>, values: Operands<D>, target?: AnyElements<D>): Promise<Elements<D>>;
  /** For floats: stores if the element is at most `epsilon` from `expected`. Resolves to the previous value. */
  compareExchangeEpsilon(index: number, expected: Float<D>, value: Float<D>, epsilon: number): Promise<Value<D>>;
  /** A `compareExchangeEpsilon` for each index. */
  batchCompareExchangeEpsilon(indices: Indices, expected: Operands<D>, values: Operands<D>, epsilon: Float<D>, target?: AnyElements<D>): Promise<Elements<D>>;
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
interface AtomicArray$1<D extends DType> extends WritableArray<D>, LocalPart<Elements<D>> {
  readonly kind: "atomic";
}
interface UnsafeArray$1<D extends DType> extends WritableArray<D>, LocalPart<Elements<D>> {
  readonly kind: "unsafe";
}
interface ReadOnlyArray$1<D extends DType> extends ReadableArray<D>, LocalPart<ReadonlyElements<D>> {
  readonly kind: "readOnly";
}
interface LocalLockArray$1<D extends DType> extends WritableArray<D>, Locked<D> {
  readonly kind: "localLock";
}
interface GlobalLockArray$1<D extends DType> extends WritableArray<D>, Locked<D> {
  readonly kind: "globalLock";
}
interface Kinds<D extends DType> {
  atomic: AtomicArray$1<D>;
  unsafe: UnsafeArray$1<D>;
  readOnly: ReadOnlyArray$1<D>;
  localLock: LocalLockArray$1<D>;
  globalLock: GlobalLockArray$1<D>;
}
interface ArrayFactory<K extends keyof Kinds<DType>> {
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
  collect<D extends DType>(this: DistIterator<Input<D>>, dtype: D, distribution?: Distribution): Promise<AtomicArray$1<D>>;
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
/**
 * Gives a name to a function that `array.reduce(name)` folds the elements with. It must be associative and commutative.
 * `identity` is the result for an empty array. Not collective, but every PE that owns elements must register it.
 */
export declare function registerReduction<T extends number | bigint = number>(team: TeamLike, name: string, combine: (a: T, b: T) => T, identity?: T): void;
/** An array whose every element operation is atomic. */
export type AtomicArray<D extends DType> = AtomicArray$1<D>;
/** Makes arrays whose every element operation is atomic. */
export declare const AtomicArray: ArrayFactory<"atomic">;
/** An array on which racing updates of one element may be lost. */
export type UnsafeArray<D extends DType> = UnsafeArray$1<D>;
/** Makes arrays on which racing updates of one element may be lost. */
export declare const UnsafeArray: ArrayFactory<"unsafe">;
/** An array that cannot change. */
export type ReadOnlyArray<D extends DType> = ReadOnlyArray$1<D>;
/** Makes arrays that cannot change. */
export declare const ReadOnlyArray: ArrayFactory<"readOnly">;
/** An array with a readers-writer lock for each PE's part. */
export type LocalLockArray<D extends DType> = LocalLockArray$1<D>;
/** Makes arrays with a readers-writer lock for each PE's part. */
export declare const LocalLockArray: ArrayFactory<"localLock">;
/** An array with one readers-writer lock for the whole. */
export type GlobalLockArray<D extends DType> = GlobalLockArray$1<D>;
/** Makes arrays with one readers-writer lock for the whole. */
export declare const GlobalLockArray: ArrayFactory<"globalLock">;
/** What a Darc takes beside its value. */
export interface DarcOptions<T> {
  /**
   * Runs once on each PE: by the first barrier at which no PE and no message holds a handle, and at the latest during
   * `shutdown`. Either awaits it.
   */
  onDrop?: (value: T) => unknown;
}
/** What every class of Darc has. */
declare abstract class DarcHandle<T> implements Disposable {
  #private;
  /** The team that has its values. */
  get team(): Team;
  /** Not collective. Another handle. A handler only borrows its arguments' handles, and clones one to keep it. */
  clone(): this;
  /** Not collective, and never waits. Drops this handle; a second call does nothing. */
  release(): void;
  /** Releases this handle once no handler can be using it. */
  [Symbol.dispose](): void;
}
/** One value on each PE under one name. In a message it arrives as a handle whose value is the target's own. */
export declare class Darc<T> extends DarcHandle<T> {
  private constructor();
  /** Collective, with a barrier. Each PE gives its own value, which never travels and so may be anything. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<Darc<T>>;
  /** This PE's value. */
  get value(): T;
}
/** A Darc whose value is reached under a readers-writer lock. Locks are granted in order of asking. */
declare abstract class LockedDarc<T> extends DarcHandle<T> {
  #private;
  /** Not collective. Runs `body` on this PE's value while no writer runs. The lock is held until `body` settles. */
  read<R>(body: (value: T) => R): Promise<Awaited<R>>;
  /** Not collective. As `read`, while no other reader or writer runs. `replace` gives this PE a new value. */
  write<R>(body: (value: T, replace: (value: T) => void) => R): Promise<Awaited<R>>;
}
/** A Darc with a lock on each PE, for bodies that await. */
export declare class LocalRwDarc<T> extends LockedDarc<T> {
  private constructor();
  /** Collective, with a barrier. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<LocalRwDarc<T>>;
}
/** A Darc with one lock over the whole team. One of its PEs grants the lock, and does so only while it awaits. */
export declare class GlobalRwDarc<T> extends LockedDarc<T> {
  private constructor();
  /** Collective, with a barrier. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<GlobalRwDarc<T>>;
}
/** Equal blocks at a distance from each other, such as a column of a grid. Everything counts elements. */
export interface Strides {
  /** How many blocks. */
  count: number;
  /** Elements in a block. The default is 1. */
  blockLength?: number;
  /** From the start of one block to the start of the next, in the region. The default is `blockLength`. */
  stride?: number;
  /** Where the first block lies in the source or target array. The default is 0. */
  localOffset?: number;
  /** As `stride`, in the source or target array. */
  localStride?: number;
}
/** An element of a u32 region, and what to add to it. */
export interface Signal {
  region: Region$1<"u32">;
  offset: number;
  add: number;
}
/** How `waitUntil` compares an element with a value. */
export type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";
/** `At` says where: a PE and an offset, or an offset alone. None of these is collective. */
type Calls<D extends DType, At extends unknown[]> = {
  /** Writes `source`, or `length` of its elements from `sourceOffset`. When done, they are visible at the target. */
  put(...args: [...At, source: AnyElements<D>, sourceOffset?: number, length?: number]): void;
  /** Reads into a new array or into a target: all of that, or `length` of its elements from `targetOffset`. */
  get(...args: [...At, lengthOrTarget: number | AnyElements<D>, targetOffset?: number, length?: number]): Elements<D>;
  /** Writes blocks of `source`. */
  putStrided(...args: [...At, source: AnyElements<D>, strides: Strides]): void;
  /** Reads blocks into `target`, and gives that back. */
  getStrided(...args: [...At, target: AnyElements<D>, strides: Strides]): Elements<D>;
  /** Reads one element atomically. */
  load(...args: At): Value<D>;
  /** Writes one element atomically. */
  store(...args: [...At, value: Input<D>]): void;
  /** Writes one element, and gives its previous value. */
  swap(...args: [...At, value: Input<D>]): Value<D>;
  /** Writes one element if it has the bits of `expected`, and gives its previous value either way. */
  compareExchange(...args: [...At, expected: Input<D>, value: Input<D>]): Value<D>;
} & { [O in "add" | "min" | "max" | "and" | "or" | "xor" as `fetch${Capitalize<O>}`]: (...args: [...At, value: Operand<D, O>]) => Value<D>; };
/** As in node:fs: `put` returns a promise, and `putSync` blocks. */
type BothForms<C> = { [K in keyof C]: C[K] extends ((...args: infer A) => infer R) ? (...args: A) => Promise<R> : never; } & { [K in keyof C & string as `${K}Sync`]: C[K]; };
interface Memory<D extends DType> extends Disposable {
  readonly dtype: D;
  /** Elements on each PE that has any. */
  readonly length: number;
  /** This PE's elements. Throws above 4 GiB, where `localView` reaches them in pieces. */
  readonly local: Elements<D>;
  /** Not collective. Some of this PE's elements, in place. */
  localView(begin: number, length: number): Elements<D>;
  /** Not collective. Waits until this PE's own element compares so with `value`, and resolves to the element. */
  waitUntil(offset: number, test: Comparison, value: Input<D>): Promise<Value<D>>;
  /** Not collective. Another handle, with its own lifetime. A handler clones a handle to keep it. */
  clone(): this;
  /** Not collective, and never waits. Drops this handle; the memory goes when every PE has dropped all of its own. */
  release(): void;
}
/** Memory of the same length on every PE of a team, which any of them reads and writes. Offsets count elements. */
type Region$1<D extends DType> = BothForms<Calls<D, [pe: number, offset: number]>> & BothForms<{
  /** Not collective. A put, and then an addition on the same PE: whoever sees the signal sees the data. */
  putWithSignal(pe: number, offset: number, source: AnyElements<D>, signal: Signal): void;
}> & Memory<D> & {
  readonly team: Team;
  /** Collective, with a barrier. Afterwards every handle throws and every view is empty. */
  free(): Promise<void>;
};
/** Memory on one PE, which whoever holds a handle reads and writes. Only its owner has `local` and `waitUntil`. */
type OneSidedRegion$1<D extends DType> = BothForms<Calls<D, [offset: number]>> & Memory<D> & {
  /** The world PE that has the memory. */
  readonly owner: number;
};
export type OneSidedRegion<D extends DType> = OneSidedRegion$1<D>;
/** Makes one-sided regions. */
export declare const OneSidedRegion: {
  /** Not collective. `length` zeros on this PE. The handle can travel to any PE of the world, whatever `team`. */
  create<D extends DType>(team: Team, dtype: D, length: number, ...none: never[]): OneSidedRegion<D>;
  /** Lets `instanceof` recognise a one-sided region. */
  [Symbol.hasInstance]: (value: unknown) => value is OneSidedRegion<DType>;
};
export type Region<D extends DType> = Region$1<D>;
/** Makes regions. */
export declare const Region: {
  /** Collective, with a barrier. `length` zeros on every PE of the team. If any PE lacks the memory, all reject. */
  create<D extends DType>(team: Team, dtype: D, length: number, ...none: never[]): Promise<Region<D>>;
  /** Lets `instanceof` recognise a region. */
  [Symbol.hasInstance]: (value: unknown) => value is Region<DType>;
};
/** Types that travel as they are, so that `Sendable` need not look inside them. */
type Whole = Disposable | TeamLike | Date | Error | ArrayBuffer | ArrayBufferView;
/** `T` as a message can carry it: functions and symbols, at any depth, become `never`. */
export type Sendable<T> = T extends CallableFunction | symbol ? never : T extends Whole ? T : T extends ReadonlyMap<infer K, infer V> ? T & ReadonlyMap<Sendable<K>, Sendable<V>> : T extends ReadonlySet<infer V> ? T & ReadonlySet<Sendable<V>> : T extends object ? { [K in keyof T]: Sendable<T[K]>; } : T;
/** A handler's arguments as a message can carry them. */
type Arguments<A extends unknown[]> = { [K in keyof A]: Sendable<A[K]>; };
/** Runs a named handler on other PEs. None of its methods is collective, and all have copied their arguments on return. */
export interface ActiveMessage<A extends unknown[], R> {
  /** Resolves to the handler's result. Its exception rejects this, with the world PE as the error's `pe`. */
  call(pe: number, ...args: A): Promise<R>;
  /** Calls every PE of the team, this one too. The results are in PE order. */
  callAll(...args: A): Promise<R[]>;
  /** Has no reply. False means that it was accepted, but that you should await `team.flush()` before sending more. */
  send(pe: number, ...args: A): boolean;
  /** Sends to every PE of the team, this one too. */
  sendAll(...args: A): boolean;
}
/**
 * Defines a handler whose parameters allow a function or a symbol. Neither can travel, so the message's methods do not
 * take them. Not collective.
 */
export declare function activeMessage<A extends unknown[], R>(team: TeamLike, name: string, handler: (...args: A) => R, ...none: [A] extends [Arguments<A>] ? [never] : []): ActiveMessage<Arguments<A>, Awaited<R>>;
/**
 * Defines this PE's handler for a name, and returns the means to run that name's handler on any PE. Not collective: a
 * message that arrives before its handler is defined waits for it. Defining a name twice on a team throws.
 */
export declare function activeMessage<A extends unknown[], R>(team: TeamLike, name: string, handler: (...args: A) => R): ActiveMessage<A, Awaited<R>>;
/** Messages that can be awaited to completion apart from the program's others. Nothing here is collective. */
export declare class TaskGroup implements AsyncDisposable {
  #private;
  /** `message.send`, within this group. */
  send<A extends unknown[]>(message: ActiveMessage<A, unknown>, pe: number, ...args: NoInfer<A>): boolean;
  /** `message.sendAll`, within this group. */
  sendAll<A extends unknown[]>(message: ActiveMessage<A, unknown>, ...args: NoInfer<A>): boolean;
  /** `message.call`, within this group. */
  call<A extends unknown[], R>(message: ActiveMessage<A, R>, pe: number, ...args: NoInfer<A>): Promise<R>;
  /** `message.callAll`, within this group. */
  callAll<A extends unknown[], R>(message: ActiveMessage<A, R>, ...args: NoInfer<A>): Promise<R[]>;
  /**
   * Resolves when the handlers of the group's messages so far have settled. Messages that those handlers sent are not
   * the group's. The group may be used again.
   */
  wait(): Promise<void>;
  /** `await using` waits for the group at the end of its scope. */
  [Symbol.asyncDispose](): Promise<void>;
}
/** How data moves between the PEs of a job. */
export interface Transport {
  readonly name: "shm" | "fabric" | "shm+fabric";
  /** libfabric's provider, where that is in use. */
  readonly provider?: string;
}
/** Counts since `init`, for this PE. */
export interface WorldStats {
  /** Frames on the command queues to other PEs: batches of messages, array requests and the steps of collectives. */
  readonly framesSent: number;
  /** The bytes in those frames. Each RMA counts as a frame; one-sided access to mapped memory does not count. */
  readonly bytesSent: number;
  /** Handlers started here. */
  readonly messagesReceived: number;
  /** What regions, arrays and buffers take now, in whole pages. */
  readonly heapBytes: number;
}
/** The team of all PEs. */
export interface World extends Team {
  /** This PE's number among those of its host. */
  readonly localPe: number;
  /** How many PEs this host has. */
  readonly localSize: number;
  /** What is really in use. */
  readonly transport: Transport;
  /** Not collective. Lets handlers and timers run, for use in a long computation. */
  yield(): Promise<void>;
  /** Not collective. Resolves when the handlers of all the messages that this PE has sent so far have settled. */
  waitAll(): Promise<void>;
  /** Not collective. */
  stats(): WorldStats;
  /** Collective; finishes all work first. Runs by itself when the program ends without it. */
  shutdown(): Promise<void>;
  /** Not collective. Ends every PE, with status 1 by default. */
  abort(reason: string, exitCode?: number): never;
}
/**
 * Collective. Joins the job that a launcher started, or starts one: of `pes` PEs, or of this process alone.
 * A process has one world at a time, so a second call before `shutdown` rejects.
 */
declare function init$1(options?: InitOptions): Promise<World>;
/** Where the ranks meet when no launcher introduces them. */
interface RendezvousOptions {
  /** This process's rank. Default: `RANK`. */
  rank?: number;
  /** The number of ranks. Default: `WORLD_SIZE`. */
  worldSize?: number;
  /** Rank 0's host. Default: `MASTER_ADDR`. */
  masterAddr?: string;
  /** The port on which rank 0 listens. Default: `MASTER_PORT`. */
  masterPort?: number;
}
/** Options of `initProcessGroup`. */
export interface ProcessGroupOptions extends RendezvousOptions {
  /** "auto" (the default), "shm", "fabric", or a name given to `registerBackend`. "gloo" and "mpi" mean "auto". */
  backend?: string;
  /** Bounds the wait for the other ranks to come (10 minutes without it), each collective, and each `recv`. */
  timeoutMs?: number;
}
/** Messages between two ranks. Those with the same sender and tag are received in the order sent. The default tag is 0. */
interface PointToPoint {
  /** Not collective. Takes any message value, and resolves once rank `to` holds it, whether or not it has called `recv`. */
  send(data: unknown, to: number, tag?: number): Promise<void>;
  /** Not collective. Resolves to the next value from rank `from`. */
  recv<T = unknown>(from: number, tag?: number): Promise<T>;
  /** Not collective. Resolves to the next value from whichever rank has sent one. */
  recvAny<T = unknown>(tag?: number): Promise<{
    from: number;
    data: T;
  }>;
  /** Not collective. Fills `target`, which must have the type and length of what was sent. */
  recvInto<T extends AnyElements>(target: T, from: number, tag?: number): Promise<T>;
}
/** A team in the manner of torch.distributed. Arrays, regions and active messages take it as their team. */
export interface ProcessGroup extends Team, PointToPoint {
  /** The same as `pe`. */
  readonly rank: number;
  /** The same as `size`. */
  readonly worldSize: number;
  /** What is really in use: "shm", "fabric", "shm+fabric", or a registered backend's name. */
  readonly backend: string;
  /** Collective. A null color joins no group. */
  split(color: number | null, key?: number): Promise<ProcessGroup | null>;
  /** Collective. Null on a rank that is not listed. */
  subteam(ranks: Parameters<Team["subteam"]>[0]): Promise<ProcessGroup | null>;
  /** Collective. `subteam`, under torch.distributed's name. */
  newGroup(ranks: readonly number[]): Promise<ProcessGroup | null>;
  /** Collective. Cuts the group into runs of `size` ranks, or with no size into hosts, and resolves to this rank's. */
  subgroups(size?: number): Promise<ProcessGroup>;
  /** Collective. Finishes the group's work and ends its subgroups too. After a lost rank it only closes. */
  destroy(): Promise<void>;
}
/** The calls of a group that its backend carries. */
declare const OPERATIONS: ("allgather" | "allgatherFlat" | "allreduce" | "alltoall" | "alltoallFlat" | "barrier" | "broadcast" | "broadcastInto" | "gather" | "gatherFlat" | "recv" | "recvAny" | "recvInto" | "reduce" | "reduceScatter" | "scan" | "scatter" | "scatterFlat" | "send")[];
/** What carries a group's collectives and messages. A call that it lacks rejects, and never falls back. */
export interface Backend extends Partial<Pick<ProcessGroup, (typeof OPERATIONS)[number]>> {
  /** Called once, when the group is destroyed or lost. */
  close?(): unknown;
}
/**
 * Collective. `base` is a group of the same ranks on Phyllo's own transport: use it to exchange addresses, or spread
 * it into the result to keep the calls that you do not replace.
 */
export type BackendFactory = (base: ProcessGroup) => Backend | Promise<Backend>;
/**
 * Not collective, but every rank registers the same name before `initProcessGroup`. Names ignore case. `create` runs
 * on every member of the group, and of each of its subgroups.
 */
export declare function registerBackend(name: string, create: BackendFactory): void;
/**
 * Collective, and in place of `init`. Missing options come from the launcher, or from RANK, WORLD_SIZE, MASTER_ADDR and
 * MASTER_PORT. It may be called again once the group is destroyed.
 */
export declare function initProcessGroup(options?: ProcessGroupOptions): Promise<ProcessGroup>;
/** Options of a `StepCoordinator`. */
export interface StepCoordinatorOptions {
  /** Once it aborts on any worker, all stop before the same step. */
  signal?: AbortSignal;
}
/** Admits a step only when every worker has a batch. All get the same decision, and the same error. */
export declare class StepCoordinator {
  #private;
  /** Not collective. `team` may be a process group or any other team. */
  constructor(team: Team, options?: StepCoordinatorOptions);
  /** How many steps the latest epoch has admitted. Not collective. */
  get steps(): number;
  /** The ranks that stopped the latest epoch early; empty if none did. The same on every worker. */
  get stoppedBy(): readonly number[];
  /** Not collective. Ends the running epoch, or else the next, before the same step on every worker. */
  stop(): void;
  /**
   * Collective at each step. Yields this worker's batches for as long as every worker has one. Leaving the loop alone,
   * without `stop()` or the signal, is an error on the other workers.
   */
  epoch<T>(batches: Iterable<T> | AsyncIterable<T>): AsyncGenerator<T, void>;
}
/** How a sampler orders an epoch. Every rank passes the same. */
export interface SamplerOptions {
  /** A new order each epoch. Default: true. */
  shuffle?: boolean;
  /** Default: 0. */
  seed?: number;
}
/** The ranks among which a sampler partitions the data: the `Horovod` object or a process set. */
interface Ranks {
  rank(): number;
  size(): number;
}
/** How far training has come. Keep it in the state that you commit, starting from `{ epoch: 0, position: 0 }`. */
export interface SamplerProgress {
  epoch: number;
  /** How many samples of the epoch have been handed out, to all workers together. */
  position: number;
}
/**
 * Hands out each sample once an epoch, however the workers change. The epoch's order does not depend on the workers, so
 * one number says what is left of it. Nothing in it is collective.
 */
export declare class ElasticSampler {
  #private;
  /** `ranks` is the `Horovod` object, and `samples` the size of the whole data set. */
  constructor(ranks: Ranks, samples: number, options?: SamplerOptions);
  /**
   * This worker's batches for the rest of the epoch. `progress` counts a step when its batch is drawn, so commit
   * after the step, and moves on to the next epoch at the end. All workers get equally many batches, of which the last
   * may be short or empty.
   */
  batches(progress: SamplerProgress, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void>;
}
/** Options of `elastic`. Every worker passes the same. */
export interface ElasticOptions {
  /** A file that rank 0 replaces at a commit, and from which the job resumes if no worker holds a commit. */
  checkpoint?: string;
  /** Writes the checkpoint only at every Nth commit, and at the last. Default: 1. */
  checkpointEvery?: number;
}
/** The training loop. `commit` is collective; let its rejection, and that of any other call, pass through. */
export type ElasticTrain<S, R> = (state: S, commit: () => Promise<void>) => Promise<R>;
/** How an allreduce combines the ranks' tensors: one of these, or a name in the configuration's `custom_ops`. */
export type AllreduceOp = "average" | "sum" | "min" | "max" | "product" | (string & {});
/** Folds one rank's whole tensor, `next`, into `total`. It must give the same bits on every rank. */
export type TensorReduction<T extends AnyElements = AnyElements> = (total: T, next: T) => void;
/** Makes a reduction available to `custom_ops`. Not collective, but every rank calls it before `init`. */
export declare function registerTensorReduction<T extends AnyElements = Float32Array>(name: string, reduction: TensorReduction<T>): void;
/** What this rank has measured since `init`. */
export interface HorovodStats {
  /** Tensors reduced, gradients included. */
  allreduceOps: number;
  /** The exchanges in which they travelled, after fusion. */
  allreduceExchanges: number;
  /** Time spent fusing, compressing and exchanging them. */
  allreduceTimeSec: number;
  /** Their size after compression. */
  compressedBytes: number;
  /** Their size before it. */
  uncompressedBytes: number;
  /** `compressedBytes / uncompressedBytes`, and 1 before any tensor. */
  compressionRatio: number;
  /** Rounds in which the ranks had to compare names and shapes. */
  negotiations: number;
  /** Operations that the response cache let through without that. */
  cacheHits: number;
  /** Changes of the set of workers. */
  elasticEvents: number;
  /** Events that this rank wrote to the timeline. */
  timelineEvents: number;
}
/** Gradients by the names of their parameters. */
export type Gradients<Name extends PropertyKey = string> = Record<Name, Float32Array | Float64Array>;
/** Several tensors, by name or by position. */
export type Tensors<Name extends PropertyKey = string> = Readonly<Record<Name, AnyElements>> | readonly AnyElements[];
/** Options of an allreduce. */
export interface AllreduceOptions {
  /** Default: "average", which integer tensors do not have. */
  op?: AllreduceOp;
}
/** Turns each rank's gradients into the same update on all. */
export interface DistributedOptimizer<G extends Gradients<keyof G> = Gradients> {
  /**
   * Adds one pass's gradients, which it neither changes nor keeps. The pass that fills the window is collective: it
   * compresses, averages over the ranks, awaits `apply` and resolves to true.
   */
  step(gradients: G): Promise<boolean>;
  /** Copies of what compression has held back so far. Not collective. */
  residuals(): Partial<G>;
}
/**
 * What a set of ranks can do together. An operation with a name is collective, but is matched by that name, so ranks
 * may submit in any order. It borrows its tensors until it settles.
 */
export interface HorovodOperations {
  /** This process's number among these ranks. Not collective. */
  rank(): number;
  /** How many ranks there are. Not collective. */
  size(): number;
  /** Collective by name. In place, and never compressed. */
  allreduce<T extends AnyElements>(name: string, tensor: T, options?: AllreduceOptions): Promise<T>;
  /** Collective by name. Reduces several tensors in place, all in the same cycle. */
  groupedAllreduce<T extends Tensors<keyof T>>(name: string, tensors: T, options?: AllreduceOptions): Promise<T>;
  /** Collective by name. Resolves to the ranks' tensors end to end; their lengths may differ. */
  allgather<T extends AnyElements>(name: string, tensor: T): Promise<T>;
  /** Collective by name. In place. */
  broadcast<T extends AnyElements>(name: string, tensor: T, root: number): Promise<T>;
  /**
   * Collective by name. Sends the next `counts[r]` elements to rank r, or equal parts without `counts`. Resolves to
   * what arrived, in rank order, and how much came from each rank.
   */
  alltoall<T extends AnyElements>(name: string, tensor: T, counts?: readonly number[]): Promise<{
    data: T;
    counts: number[];
  }>;
  /** Collective by name. Resolves to the root's value, which may be anything that a message carries. */
  broadcastObject<T>(name: string, value: T | undefined, root: number): Promise<T>;
  /** Collective by name. Resolves to each rank's value, and to undefined for a rank that has joined. */
  allgatherObject<T>(name: string, value: T): Promise<T[]>;
  /** Collective, in the order of calls. Overwrites every tensor with the root's. */
  broadcastParameters<T extends Tensors<keyof T>>(parameters: T, root: number): Promise<void>;
  /**
   * Not collective, but optimizers are matched by the order in which they are made, unless they have a `name`.
   * `apply` owns the gradients that it is given.
   */
  distributedOptimizer<G extends Gradients<keyof G> = Gradients>(apply: (gradients: G) => unknown, options?: {
    name?: string;
  }): DistributedOptimizer<G>;
  /**
   * Collective. Until all have joined, this rank changes none of the others' reductions, though averages still
   * divide by `size()`. Resolves to the last rank to join.
   */
  join(): Promise<number>;
}
/** Some of the ranks, which work apart from the others. Its ranks and roots count from 0 within the set. */
export interface ProcessSet extends HorovodOperations {
  /** Its members' ranks in the whole job. */
  readonly ranks: readonly number[];
  /** Collective over its members. Finishes its pending work first. */
  free(): Promise<void>;
}
/** All the ranks of the job. */
export interface Horovod extends HorovodOperations {
  /** This process's number in the job, or -1 on a worker that has yet to enter a running elastic job. Not collective. */
  rank(): number;
  /** The same processes, for Phyllo's own collectives, arrays and messages. Horovod's traffic never mixes with them. */
  readonly team: World;
  /** This process's number on its host. Not collective. */
  localRank(): number;
  /** How many ranks its host has. Not collective. */
  localSize(): number;
  /** Collective over all ranks, in order with the collectives on `team`. Null on a rank that is not listed. */
  addProcessSet(ranks: readonly number[]): Promise<ProcessSet | null>;
  /**
   * Collective, and once in a program. Calls `train` with a fresh copy of the last committed state, and again whenever
   * workers leave or join. Resolves to its result once it has returned on every worker.
   */
  elastic<S extends object, R>(initial: S, train: ElasticTrain<S, R>, options?: ElasticOptions): Promise<R>;
  /** What this rank has measured. Not collective. */
  stats(): HorovodStats;
  /** Collective. Finishes pending work first. Runs by itself when the program ends without it. */
  shutdown(): Promise<void>;
}
/**
 * Collective, and once in a process, in place of Phyllo's own `init`, whose `options` it takes. `config` is an object,
 * or the path of a JSON, TOML or YAML file of the same form, such as Horovod's own.
 */
export declare function init(config?: object | string, options?: InitOptions): Promise<Horovod>;
/** Options of a `DistributedSampler`. Every rank passes the same. */
export interface DistributedSamplerOptions extends SamplerOptions {
  /**
   * When the ranks do not divide the samples: "pad" repeats some (the default), "drop" leaves some out, and "uneven"
   * uses each once, for training that ends in `join`.
   */
  remainder?: "pad" | "drop" | "uneven";
}
/** Partitions the indices of a data set among the ranks, round-robin. Nothing in it is collective. */
export declare class DistributedSampler {
  #private;
  /** `ranks` is the `Horovod` object or a process set, and `samples` the size of the whole data set. */
  constructor(ranks: Ranks, samples: number, options?: DistributedSamplerOptions);
  /** How many samples this rank gets in an epoch. */
  get length(): number;
  /** This rank's samples for an epoch. */
  indices(epoch: number): Uint32Array<ArrayBuffer>;
  /** The same in batches, of which the last may be short. */
  batches(epoch: number, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void>;
}
/** How to run a job in a test. */
export interface JobOptions {
  /** How many PEs. The default is 2. */
  pes?: number;
  /** The program's arguments. */
  args?: readonly string[];
  /** Given as flags would be, so they override the program's own. */
  settings?: Omit<InitOptions, "pes">;
  /** Added to this process's variables. Undefined removes one. */
  env?: Record<string, string | undefined>;
  /** PE 0's standard input. */
  stdin?: string | Uint8Array;
  /** The job's working directory. */
  cwd?: string;
  /** The job is killed after this long, and `runJob` rejects. The default is 60 s. */
  timeoutMs?: number;
  /** The command that goes before `bun PROGRAM`, such as `["mpiexec", "-n", "4"]`. It takes the place of `pes`. */
  launcher?: readonly string[];
}
/** How a job ended. */
export interface JobResult {
  /** As a shell would give it: 128 and the signal's number if a signal ended it. */
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}
/** Runs a program as a job, and resolves when the job has ended, well or not. Not collective: call it from a test. */
export declare function runJob(program: string | URL, options?: JobOptions): Promise<JobResult>;
/** How `describeSuite` runs a suite. */
export interface DescribeOptions extends Omit<JobOptions, "pes"> {
  /** One job runs for each of these sizes. The default is 2 alone. */
  pes?: number | readonly number[];
  /** What the tests are listed under. The default is the program's file name. */
  name?: string;
  /** For each job, with all its cases. The default is 5 minutes. */
  timeoutMs?: number;
}
/**
 * Gives `bun test` a test for each case of a program that calls `suite`, at each size of job. The cases share a job;
 * after a failure, the rest go on in a new one. Not collective: call it from a test file.
 */
export declare function describeSuite(program: string | URL, options?: DescribeOptions): void;
/** Named pieces of SPMD code. Every PE runs each, and a case fails if it throws on any. */
export type Cases = Record<string, (world: World) => unknown>;
/** How a suite runs its cases. */
export interface SuiteOptions {
  /** What `init` gets. */
  init?: InitOptions;
  /** A case that takes longer fails. The default is 30 s. */
  timeoutMs?: number;
}
/**
 * The body of a test program: calls `init`, runs the cases in order with a barrier after each, and shuts down.
 * It prints TAP. The first failure ends the job with status 1, since the other PEs may be waiting for the one that
 * failed. Collective.
 */
export declare function suite(cases: Cases, options?: SuiteOptions): Promise<void>;
export { init$1 };