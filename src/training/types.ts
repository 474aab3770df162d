import type { AnyElements } from "../base/dtype.ts";
import type { RendezvousOptions } from "../bootstrap/rendezvous/index.ts";
import type { Team } from "../collectives/team.ts";

/** Options of `initProcessGroup`. */
export interface ProcessGroupOptions extends RendezvousOptions {
  /** "auto" (the default), "shm", "fabric", or a name given to `registerBackend`. "gloo" and "mpi" mean "auto". */
  backend?: string;
  /** Bounds the wait for the other ranks to come (10 minutes without it), each collective, and each `recv`. */
  timeoutMs?: number;
}

/** Messages between two ranks. Those with the same sender and tag are received in the order sent. The default tag is 0. */
export interface PointToPoint {
  /** Not collective. Takes any message value, and resolves once rank `to` holds it, whether or not it has called `recv`. */
  send(data: unknown, to: number, tag?: number): Promise<void>;
  /** Not collective. Resolves to the next value from rank `from`. */
  recv<T = unknown>(from: number, tag?: number): Promise<T>;
  /** Not collective. Resolves to the next value from whichever rank has sent one. */
  recvAny<T = unknown>(tag?: number): Promise<{ from: number; data: T }>;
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
export const OPERATIONS = [
  ...(["barrier", "allreduce", "reduce", "scan", "reduceScatter", "broadcast", "broadcastInto"] as const),
  ...(["allgather", "gather", "scatter", "alltoall"] as const),
  ...(["allgatherFlat", "gatherFlat", "scatterFlat", "alltoallFlat"] as const),
  ...(["send", "recv", "recvAny", "recvInto"] as const),
];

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
