// The public types of `phyllo/horovod`.
import type { AnyElements } from "../base/dtype.ts";
import type { World } from "../world/world.ts";
import type { ElasticOptions, ElasticTrain } from "./elastic/types.ts";
import type { AllreduceOp } from "./reductions.ts";
import type { HorovodStats } from "./stats.ts";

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
  alltoall<T extends AnyElements>(
    name: string,
    tensor: T,
    counts?: readonly number[],
  ): Promise<{ data: T; counts: number[] }>;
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
  distributedOptimizer<G extends Gradients<keyof G> = Gradients>(
    apply: (gradients: G) => unknown,
    options?: { name?: string },
  ): DistributedOptimizer<G>;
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
