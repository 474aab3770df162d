import { COLLECTIVE_NAMED } from "../base/generated/collective.ts";
import { type TeamContext, teamsOf } from "../runtime/team-context.ts";
import { CollectiveQueue } from "./queue.ts";
import { Steps } from "./steps.ts";

export type { Flat } from "./flat.ts";
export { type Reducible, TeamCollectives, type Widen } from "./team-collectives.ts";
export { Steps };

/**
 * Takes the team's next place at the call and holds it through `body`. `check` runs at the call; it returns a text that
 * must be equal on all members ("f32[256]"), or throws for a bad argument. A mismatch or a throw on one member rejects
 * on all, and `body` does not run.
 */
export function collective<T>(
  team: TeamContext,
  name: string,
  check: () => string,
  body: (steps: Steps) => Promise<T>,
): Promise<T> {
  if (team.ended) return Promise.reject(team.ended);
  const queue = CollectiveQueue.of(team);
  const { stepper } = queue;
  let passed: string;
  try {
    passed = check();
  } catch (error) {
    return queue.call(name, () => stepper.refuse(error), 0, 0, 0);
  }
  const run = async () => {
    const label = `${name}(${passed})`;
    stepper.note(COLLECTIVE_NAMED, label);
    stepper.passed = passed;
    try {
      await stepper.step(COLLECTIVE_NAMED, 0, Number(BigInt.asUintN(53, Bun.hash.wyhash(label))), () => {});
    } finally {
      stepper.passed = undefined;
    }
    return body(new Steps(queue));
  };
  return queue.call(name, run, 0, 0, 0);
}

/** How many collectives this PE has called on a team, and how many of them are over. */
export function collectiveProgress(team: TeamContext): { called: number; over: number } {
  return CollectiveQueue.of(team).progress;
}

/** Frees the team's native state. Local; call it after the team's last collective. */
export function releaseCollectives(team: TeamContext): void {
  CollectiveQueue.of(team).stepper.release();
}

/** A step of the world's shutdown: waits for the other teams' outstanding collectives, as far as all members have called them. */
export async function finishCollectives(steps: Steps, world: TeamContext): Promise<void> {
  const { watchers } = world.runtime;
  const teams = teamsOf(world.runtime);
  const queues = [...teams.values()].filter((team) => team !== world).map((team) => CollectiveQueue.of(team));
  const isBusy = queues.some(({ progress }) => progress.over < progress.called);
  if ((await steps.allreduce(Number(isBusy))) === 0) return;
  const calls = await steps.allgather(new Map(queues.map(({ team, progress }) => [team.id, progress.called])));
  for (const queue of queues) {
    const { id, worldPes } = queue.team;
    // A member that lacks the team has freed it, and so has called all of them.
    const shared = worldPes.reduce((least, pe) => Math.min(least, calls[pe].get(id) ?? Infinity), Infinity);
    const describe = () => ({ text: `shutdown waits for ${queue.stepper.title()}`, pes: [] });
    await watchers.until(() => queue.progress.over >= shared || undefined, describe);
  }
}
