// The steps that every `create` shares. A full heap may hold garbage, so that is reclaimed before an allocation fails.
import { DistributedError } from "../base/errors.ts";
import type { Steps } from "../collectives/index.ts";
import { releaseDisposedHandles } from "../messages/object-table.ts";
import type { Runtime } from "../runtime/runtime.ts";

/** Tried in order. A collection alone may miss a handle that has left its scope, as a stale stack slot keeps it. */
const REMEDIES: readonly ((runtime: Runtime) => void)[] = [
  (runtime) => runtime.collector.collect(),
  releaseDisposedHandles,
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

/** Ends a collective `create` with a barrier, after which every member knows the object. If that fails, releases it. */
export async function finishCreate<H extends { release(): void }>(steps: Steps, handle: H): Promise<H> {
  try {
    await steps.barrier();
    return handle;
  } catch (error) {
    handle.release();
    throw error;
  }
}
