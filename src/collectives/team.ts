import type { DType, Elements } from "../base/dtype.ts";
import type { TeamLike } from "../runtime/team-like.ts";
import type { TeamCollectives } from "./team-collectives.ts";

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
