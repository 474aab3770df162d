// How all ranks learn of a fault that one of them met in the middle of a cycle.
import { DistributedError } from "../../base/errors.ts";
import { collective } from "../../collectives/index.ts";
import type { Team } from "../../collectives/team.ts";
import { contextOf } from "../../runtime/team-context.ts";

export const isMismatch = (error: unknown) => error instanceof DistributedError && error.kind === "parallelism";

/**
 * Collective, though the failing rank calls it alone at first. Its call mismatches whichever collective the others are
 * in or reach next, and that error brings them here too. Resolves to the error that all of them report.
 */
export async function shareFailure(team: Team, error: unknown): Promise<unknown> {
  const own = isMismatch(error) ? undefined : `${error}`;
  const meet = () =>
    collective(
      contextOf(team),
      "Horovod failure",
      () => "",
      (steps) => steps.allgather(own),
    );
  try {
    const problems = await meet().catch((refusal) => (isMismatch(refusal) ? meet() : Promise.reject(refusal)));
    const rank = problems.findIndex((problem) => problem !== undefined);
    return rank < 0 ? error : failureOn(team, rank, problems[rank]);
  } catch (loss) {
    return loss;
  }
}

/** An error that already names who is at fault stays as it is. */
export function failureOn(team: Team, rank: number, cause: unknown): DistributedError {
  if (cause instanceof DistributedError && cause.pes.length > 0) return cause;
  const pe = team.worldPes[rank];
  return new DistributedError("runtime", `Horovod failed on rank ${pe}: ${cause}`, { pes: [pe], cause });
}
