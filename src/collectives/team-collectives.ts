import type { AnyElements, ReduceOp } from "../base/dtype.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { barrier } from "./barrier.ts";
import { Channel, type Runner } from "./channel.ts";
import { allgatherFlat, alltoallFlat, type Flat } from "./parts.ts";
import { allreduce, broadcastInto, reduce, reduceScatter, scan } from "./reductions.ts";
import { allgather, alltoall, broadcast, gather, scatter } from "./values.ts";

/** What a reduction takes. A number counts as an f64, and a bigint as an i64. */
export type Reducible = number | bigint | AnyElements;
/** The result of reducing a `T`. */
export type Widen<T> = T extends number ? number : T extends bigint ? bigint : T;

/**
 * A team's collectives. Several may be outstanding; they match in the order of their calls. If the members disagree,
 * or one passes a bad argument, the call rejects on all of them. Arguments are borrowed until the promise settles.
 */
export class TeamCollectives {
  readonly #runner: Runner;

  /** @internal */
  constructor(context: TeamContext, runner: Runner = Channel.of(context)) {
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
   * Collective. Resolves to a new array with this PE's block of the reduction, and leaves `data` as it is. The blocks'
   * lengths differ by at most one, and the longer come first.
   */
  reduceScatter<T extends AnyElements>(data: T, op?: ReduceOp): Promise<T> {
    return this.#runner.call("reduceScatter", reduceScatter, data, op, undefined) as Promise<T>;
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

  /** Collective. Joins the members' arrays, which have one type and any lengths, into a new one in PE order. */
  allgatherFlat<T extends AnyElements>(data: T): Promise<Flat<T>> {
    return this.#runner.call("allgatherFlat", allgatherFlat, data, undefined, undefined) as Promise<Flat<T>>;
  }

  /**
   * Collective. Cuts `data` into parts of `counts[pe]` elements, or into equal ones, and sends each PE its part.
   * Resolves to the parts sent to this PE, joined in PE order.
   */
  alltoallFlat<T extends AnyElements>(data: T, counts?: ArrayLike<number>): Promise<Flat<T>> {
    return this.#runner.call("alltoallFlat", alltoallFlat, data, counts, undefined) as Promise<Flat<T>>;
  }
}
