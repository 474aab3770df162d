// The arguments of `split` and `subteam`.
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { PeRange } from "../collectives/team.ts";
import type { TeamContext } from "../runtime/team-context.ts";

/** Returns the text by which the members' calls are compared. It is empty, as their colors and keys may differ. */
export function checkColor(color: unknown, key: unknown): "" {
  if (color !== null && !Number.isSafeInteger(color)) {
    throw new DistributedError("topology", `split's color must be an integer or null, but is ${show(color)}`);
  }
  if (!Number.isFinite(key)) {
    throw new DistributedError("topology", `split's key must be a number, but is ${show(key)}`);
  }
  return "";
}

export function listPes(team: TeamContext, pes: readonly number[] | PeRange): number[] {
  const listed = Array.from(Array.isArray(pes) ? pes : expand(team, pes as PeRange), (pe) => team.checkPe(pe));
  const seen = new Set<number>();
  for (const pe of listed) {
    if (seen.has(pe)) throw new DistributedError("topology", `subteam lists PE ${pe} twice`);
    seen.add(pe);
  }
  return listed;
}

function expand(team: TeamContext, range: PeRange): number[] {
  const { start, stride = 1, count, ...others } = range ?? {};
  const isRange = [start, stride, count].every(Number.isSafeInteger) && Object.keys(others).length === 0;
  if (!isRange || count < 0 || count > team.size) {
    const text = `subteam takes a list of PEs, or { start, stride, count } with a count of at most ${team.size}, not ${show(range)}`;
    throw new DistributedError("topology", text);
  }
  return Array.from({ length: count }, (_, index) => start + index * stride);
}
