// Taking heap memory. What looks like a lack of it may be garbage, so that is reclaimed before an allocation fails.
import { DistributedError } from "../base/errors.ts";
import type { Steps } from "../collectives/index.ts";
import { SharedObject } from "../messages/shared-object.ts";
import type { Runtime } from "../runtime/runtime.ts";

/** The ways to find memory, the gentler first. A handle out of scope may still be reachable from a stale stack slot. */
const REMEDIES: readonly ((runtime: Runtime) => void)[] = [
  (runtime) => runtime.collector.collect(),
  (runtime) => SharedObject.releaseAllDisposed(runtime),
];

function lacksMemory(error: unknown, runtime: Runtime): boolean {
  return error instanceof DistributedError && error.kind === "runtime" && !runtime.ended;
}

/** For an allocation that this PE makes alone. */
export function allocateAlone<T>(runtime: Runtime, attempt: () => T): T {
  runtime.collector.collectIfDue();
  for (const remedy of REMEDIES) {
    try {
      return attempt();
    } catch (error) {
      if (!lacksMemory(error, runtime)) throw error;
    }
    remedy(runtime);
  }
  return attempt();
}

/** As `allocateAlone`, for a step of a collective. `attempt` must fail alike on all members. */
export async function allocateTogether<T>(runtime: Runtime, steps: Steps, attempt: () => Promise<T>): Promise<T> {
  runtime.collector.collectIfDue();
  for (const remedy of REMEDIES) {
    try {
      return await attempt();
    } catch (error) {
      if (!lacksMemory(error, runtime)) throw error;
    }
    remedy(runtime);
    // An object goes only once every member has let go of it.
    await steps.barrier();
  }
  return attempt();
}
