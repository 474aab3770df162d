export type { AnyElements, DType, Elements, Input, ReadonlyElements, ReduceOp, Value } from "./base/dtype.ts";
export { DistributedError, type ErrorKind } from "./base/errors.ts";
export type { InitOptions } from "./base/settings.ts";
export type { Flat } from "./collectives/index.ts";
export type { PeRange, Team } from "./collectives/team.ts";
export {
  type ArrayOptions,
  AtomicArray,
  type DistIterator,
  type Distribution,
  GlobalLockArray,
  type Indices,
  type LocalIterator,
  LocalLockArray,
  type ReadableArray,
  ReadOnlyArray,
  registerReduction,
  UnsafeArray,
  type WritableArray,
} from "./containers/array/index.ts";
export { Darc } from "./memory/darc.ts";
export type { DarcOptions } from "./memory/darc-cell.ts";
export { GlobalRwDarc, LocalRwDarc } from "./memory/locked-darc.ts";
export { OneSidedRegion } from "./memory/one-sided-region.ts";
export { Region } from "./memory/region.ts";
export type { Comparison, Signal, Strides } from "./memory/region-types.ts";
export { type ActiveMessage, activeMessage, type Sendable } from "./messages/active-message.ts";
export { TaskGroup } from "./messages/task-group.ts";
export { init } from "./world/init.ts";
export type { Transport, World, WorldStats } from "./world/world.ts";
