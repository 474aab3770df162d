// A put or an atomic that has timed out is still on its way, and libfabric cannot take it back. It must land before its
// target's memory is freed, or it could land in the next allocation.
import { formatPes } from "../base/format.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "./runtime.ts";
import type { Stall } from "./stalls.ts";
import type { Flushable } from "./team-context.ts";

/** Makes the next flush, barrier or release on each team of these PEs wait for what cancelled tasks have left. */
export function awaitAbandonedLater(runtime: Runtime, pes: readonly number[]): void {
  const stall: Stall = { text: `an operation that timed out has still not reached ${formatPes(pes)}`, pes };
  const task = { name: "flush", finish() {}, describe: () => stall };
  const flush = () => {
    const id = runtime.ended ? 0 : native.awaitAbandoned();
    if (id === 0) return undefined;
    return new Promise<void>((resolve) =>
      runtime.tasks.adopt(id, task, resolve, (cause) => {
        // To go on would let the memory be freed, so this ends the job.
        runtime.fatal("a transfer cannot be finished", cause);
        resolve();
      }),
    );
  };
  const flushable: Flushable = { flush };
  for (const team of runtime.teams.values()) {
    if (pes.some((pe) => pe !== runtime.pe && team.teamPe(pe) !== undefined)) team.markDirty(flushable);
  }
}
