import type { AnyElements, ReduceOp } from "../base/dtype.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { barrier } from "./barrier.ts";
import { allgatherFlat, alltoallFlat, type Flat, gatherFlat, scatterFlat } from "./flat.ts";
import { CollectiveQueue, type Runner } from "./queue.ts";
import { allreduce, broadcastInto, reduce, reduceScatter, scan } from "./reductions.ts";
import { allgather, alltoall, broadcast, gather, scatter } from "./values.ts";

/** What a reduction takes. A number counts as an f64, and a bigint as an i64. */
export type Reducible = number | bigint | AnyElements;
/** The result of reducing a `T`. */
export type Widen<T> = T extends number ? number : T extends bigint ? bigint : T;

/**
 * A team's collectives. Several may be outstanding; they match in the order of their calls. If the members disagree,
 * or one passes a bad argument, the call rejects on all of them. Arguments are borrowed until the promise settles.
 *
 * A `target` takes a result in place of a new array, which is quicker for a large one. It has the data's type and does
 * not overlap it. If it is longer than the result, that is a view of its start.
 */
export class TeamCollectives {
  readonly #runner: Runner;

  /** @internal */
  constructor(context: TeamContext, runner: Runner = CollectiveQueue.of(context)) {
    this.#runner = runner;
  }

  /** Collective. All members' earlier work on this team is done, messages sent by handlers included. */
  barrier(): Promise<void> {
    return this.#runner.call("barrier", barrier, undefined, undefined, undefined);
  }

  /** Collective. Combines the members' data, by default to its sum. A typed array changes in place. */
  allreduce<T extends Reducible>(data: T, op?: ReduceOp): Promise<Widen<T>> {
    return this.#runner.call("allreduce", allreduce, data, op, undefined) as Promise<Widen<T>>;
  }

  /** Collective. As `allreduce` on the root. The others get undefined, and their data stays as it is. */
  reduce<T extends Reducible>(data: T, root: number, op?: ReduceOp): Promise<Widen<T> | undefined> {
    return this.#runner.call("reduce", reduce, data, root, op) as Promise<Widen<T> | undefined>;
  }

  /**
   * Collective. Combines the data of the PEs up to this one, in place for a typed array. An exclusive scan leaves this
   * PE's own out, and gives PE 0 the operator's identity.
   */
  scan<T extends Reducible>(data: T, op?: ReduceOp, options?: { exclusive?: boolean }): Promise<Widen<T>> {
    return this.#runner.call("scan", scan, data, op, options) as Promise<Widen<T>>;
  }

  /** Collective. Overwrites `data` with the root's, which has the same type and length, and resolves to it. */
  broadcastInto<T extends AnyElements>(data: T, root: number): Promise<T> {
    return this.#runner.call("broadcastInto", broadcastInto, data, root, undefined) as Promise<T>;
  }

  /**
   * Collective. Resolves to this PE's block of the reduction, in `target` or a new array, and leaves `data` as it is.
   * The blocks' lengths differ by at most one, and the longer come first.
   */
  reduceScatter<T extends AnyElements>(data: T, op?: ReduceOp, target?: T): Promise<T> {
    return this.#runner.call("reduceScatter", reduceScatter, data, op, target) as Promise<T>;
  }

  /** Collective. Resolves to a copy of the root's value, on the root too. The others' `data` is ignored. */
  broadcast<T>(data: T | undefined, root: number): Promise<T> {
    return this.#runner.call("broadcast", broadcast, data, root, undefined) as Promise<T>;
  }

  /** Collective. Resolves to copies of all members' values, in PE order. */
  allgather<T>(data: T): Promise<T[]> {
    return this.#runner.call("allgather", allgather<T>, data, undefined, undefined);
  }

  /** Collective. As `allgather` on the root, and undefined on the others. */
  gather<T>(data: T, root: number): Promise<T[] | undefined> {
    return this.#runner.call("gather", gather, data, root, undefined) as Promise<T[] | undefined>;
  }

  /** Collective. Resolves to this PE's entry of the root's `parts`. The others' `parts` is ignored. */
  scatter<T>(parts: readonly T[] | undefined, root: number): Promise<T> {
    return this.#runner.call("scatter", scatter, parts, root, undefined) as Promise<T>;
  }

  /** Collective. Sends `parts[pe]` to each PE, and resolves to what each sent to this one, in PE order. */
  alltoall<T>(parts: readonly T[]): Promise<T[]> {
    return this.#runner.call("alltoall", alltoall, parts, undefined, undefined) as Promise<T[]>;
  }

  /** Collective. Joins the members' arrays, which have one type and any lengths, in PE order, in `target` or a new one. */
  allgatherFlat<T extends AnyElements>(data: T, target?: T): Promise<Flat<T>> {
    return this.#runner.call("allgatherFlat", allgatherFlat, data, target, undefined) as Promise<Flat<T>>;
  }

  /** Collective. As `allgatherFlat` on the root. The others get undefined, and their `target` is ignored. */
  gatherFlat<T extends AnyElements>(data: T, root: number, target?: T): Promise<Flat<T> | undefined> {
    return this.#runner.call("gatherFlat", gatherFlat, data, root, target) as Promise<Flat<T> | undefined>;
  }

  /**
   * Collective. Cuts the root's `data` into parts of `counts[pe]` elements, or into equal ones, and resolves to this
   * PE's, in `target` or a new array. Of the others' `data` only the type counts, and their `counts` is ignored.
   */
  scatterFlat<T extends AnyElements>(data: T, root: number, counts?: ArrayLike<number>, target?: T): Promise<T> {
    return this.#runner.call("scatterFlat", scatterFlat, data, root, [counts, target]) as Promise<T>;
  }

  /**
   * Collective. Cuts `data` into parts of `counts[pe]` elements, or into equal ones, and sends each PE its part.
   * Resolves to the parts sent to this PE, joined in PE order, in `target` or a new array.
   */
  alltoallFlat<T extends AnyElements>(data: T, counts?: ArrayLike<number>, target?: T): Promise<Flat<T>> {
    return this.#runner.call("alltoallFlat", alltoallFlat, data, counts, target) as Promise<Flat<T>>;
  }
}
