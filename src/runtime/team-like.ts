/** A team, a world or a process group, to the calls that need nothing of it but who is in it. */
export interface TeamLike {
  /** This PE's number in the team, from 0. */
  readonly pe: number;
  /** How many PEs the team has. */
  readonly size: number;
  /** Each member's number in the world, by its number in the team. */
  readonly worldPes: readonly number[];
}
