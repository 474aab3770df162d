import type { Steps } from "../collectives/index.ts";

/** Ends a `create`: after this barrier every member knows the object. If it fails, the new handle is dropped. */
export async function publish(steps: Steps, handle: { release(): void }): Promise<void> {
  try {
    await steps.barrier();
  } catch (error) {
    handle.release();
    throw error;
  }
}
