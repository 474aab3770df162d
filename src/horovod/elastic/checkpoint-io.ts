// Moves a commit between the workers and the checkpoint file. Each worker's part (its optimizers) passes through the
// worker that has the file, one part at a time, so that this worker's memory does not grow with the size of the job.

import { complain } from "../../bootstrap/exit.ts";
import type { Steps } from "../../collectives/index.ts";
import type { World } from "../../world/world.ts";
import { type Checkpoint, checkpointRefusal, keepCopy, readCheckpoint, writeCheckpoint } from "./checkpoint.ts";
import { checkFit, type Outline } from "./fit.ts";
import { restoreSnapshot, takeSnapshot } from "./snapshot.ts";

/** Collective. Rank 0 writes the file, and only it rejects if that fails. */
export async function saveCommit(
  world: World,
  steps: Steps,
  path: string,
  { commits, snapshot, own }: { commits: number; snapshot: Uint8Array; own: Uint8Array },
  initial: Outline,
): Promise<void> {
  const workers = (await steps.allreduce(own.length)) > 0 ? world.size : 0;
  let gathered = 0;
  const gatherNext = async () => {
    const rank = gathered++;
    return (await steps.gather(rank === world.pe ? own : undefined, 0))?.[rank] as Uint8Array;
  };
  try {
    if (world.pe === 0) await writeCheckpoint(path, { commits, snapshot, initial, workers, partOf: gatherNext });
  } finally {
    // The other ranks, and rank 0 after a failed write, take part in the gathers here.
    while (gathered < workers) await gatherNext();
  }
}

/** Resolves to undefined if there is no such file, and rejects if its state does not fit the snapshot `initial`. */
export async function loadCommit(
  path: string,
  initial: Uint8Array,
): Promise<{ checkpoint: Checkpoint; doubts: string[] } | undefined> {
  const file = await readCheckpoint(path);
  if (!file) return undefined;
  const { state, ...checkpoint } = file;
  try {
    const { doubts, extended } = checkFit(restoreSnapshot(initial), state, checkpoint.initial);
    return { checkpoint: extended ? { ...checkpoint, snapshot: takeSnapshot(state) } : checkpoint, doubts };
  } catch (cause) {
    const advice =
      "Give this program a checkpoint of its own, or move this one away to train from the start. " +
      "If it is this program's, make that value null in the initial state.";
    throw checkpointRefusal(path, `does not fit this program's state: ${(cause as Error).message}`, cause, advice);
  }
}

/** Prints that the job has resumed. A file that may be another program's is copied, as the next commit replaces it. */
export async function announceResumption(path: string, commits: number, [doubt]: string[]): Promise<void> {
  const note =
    doubt && `. Check that it is this program's: ${doubt}. A copy is kept as ${await keepCopy(path, commits)}`;
  complain(`resumed from commit ${commits} of the checkpoint ${path}${note ?? ""}`);
}

/** Collective. Resolves to the part that this worker's rank saved. Only the rank `reader` has the `checkpoint`. */
export async function scatterParts(
  world: World,
  reader: number,
  workers: number,
  checkpoint: Checkpoint | undefined,
): Promise<Uint8Array | undefined> {
  let own: Uint8Array | undefined;
  for (let rank = 0; rank < Math.min(workers, world.size); rank++) {
    const parts = new Array<Uint8Array | undefined>(world.size).fill(undefined);
    if (world.pe === reader) parts[rank] = await checkpoint?.partOf(rank);
    const part = await world.scatter(parts, reader);
    own ??= part;
  }
  return own;
}
