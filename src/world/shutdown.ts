import { DistributedError } from "../base/errors.ts";
import type { Bootstrap } from "../bootstrap/bootstrap.ts";
import { collective, finishCollectives } from "../collectives/index.ts";
import { finalizeObjects } from "../messages/object-table.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { contextOf, type Tally, type TeamContext, teamsOf } from "../runtime/team-context.ts";
import type { World } from "./world.ts";

const hooksOf = new WeakMap<TeamContext, (() => Promise<unknown>)[]>();

/** `hook` is awaited first in `shutdown`, while teams and messages still work. */
export function beforeShutdown(world: World, hook: () => Promise<unknown>): void {
  const context = contextOf(world);
  hooksOf.set(context, [...(hooksOf.get(context) ?? []), hook]);
}

/** The work of every team, since a handler on one may send on another. */
function everyTeam(runtime: Runtime): Tally {
  const teams = teamsOf(runtime);
  const sum = (count: "sent" | "done") => teams.values().reduce((total, team) => total + team[count], 0);
  // A Darc's onDrop may start one-sided operations on a team that is quiet already, and no count would show them.
  const finishOperations = async () => {
    await Promise.all(teams.values().map((team) => team.finishOperations()));
  };
  return {
    get sent() {
      return sum("sent");
    },
    get done() {
      return sum("done");
    },
    set inBarrier(value: boolean) {
      for (const team of teams.values()) team.inBarrier = value;
    },
    quiet() {
      const waits = [...teams.values()].flatMap((team) => team.quiet() ?? []);
      return waits.length > 0 ? Promise.all(waits).then(finishOperations) : undefined;
    },
    takeFault: () => [...teams.values()].map((team) => team.takeFault()).find(Boolean),
  };
}

/** `finished` runs on every PE once all work is done, while the world is still open. Later calls throw `notice`. */
export async function shutDown(
  context: TeamContext,
  bootstrap: Bootstrap,
  notice: string,
  finished: () => void,
): Promise<void> {
  const { runtime } = context;
  // If the world was lost, the program has heard of that from its own calls.
  if (runtime.ended) return;
  for (const hook of hooksOf.get(context)?.splice(0) ?? []) await hook();
  await collective(
    context,
    "shutdown",
    () => "",
    async (steps) => {
      // The runtime must send nothing of its own accord now: after the last barrier, the target may be gone.
      runtime.closing = true;
      runtime.collector.pause();
      await finishCollectives(steps, context);
      await steps.barrier(everyTeam(runtime));
      finalizeObjects();
      await steps.barrier(everyTeam(runtime));
    },
  );
  finished();
  // The trace is closed before the barrier, after which the first PE of the host ends the file.
  runtime.tracer?.close();
  native.worldFinish();
  // Peers may still need the last frames from this PE's progress thread.
  await bootstrap.barrier("shutdown");
  runtime.end(new DistributedError("runtime", notice));
  await bootstrap.close();
}
