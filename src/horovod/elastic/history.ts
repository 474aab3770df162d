import { DistributedError } from "../../base/errors.ts";
import { collective } from "../../collectives/index.ts";
import { complain } from "../../launch/exit.ts";
import { contextOf } from "../../runtime/team-context.ts";
import type { World } from "../../world/world.ts";
import { prepareCheckpoint, readCheckpoint, writeCheckpoint } from "./checkpoint.ts";
import { restoreSnapshot, takeSnapshot } from "./snapshot.ts";
import type { ElasticOptions } from "./types.ts";

/** Ranks a checkpoint below any state in memory, and the initial state below that. */
const [FROM_FILE, INITIAL] = [-1, -2];

interface Commit {
  /**
   * The last generation that trained from it. This comes before `commits` in choosing the newest, as a worker that
   * was cut off may hold a commit that the others never made.
   */
  generation: number;
  commits: number;
  snapshot: Uint8Array;
}

/** A worker's own part in a commit. */
export interface Committer<V> {
  /** Runs before the checkpoint is written. `differs` says whether the state has changed since the last commit. */
  prepare?(commits: number, differs: () => boolean): Promise<void>;
  vote(): V;
}

/** One worker's last commit. */
export class History {
  readonly #options: ElasticOptions;
  #last: Commit;

  constructor(initial: object, options: ElasticOptions) {
    this.#options = options;
    this.#last = { generation: INITIAL, commits: 0, snapshot: takeSnapshot(initial) };
  }

  /** A fresh copy. */
  state(): unknown {
    return restoreSnapshot(this.#last.snapshot);
  }

  /**
   * Collective, with one place in the world's order on all workers, however long the checkpoint takes. It resolves to
   * their votes. If any cannot record or write the state, all reject.
   */
  commit<V>(world: World, state: object, { prepare, vote }: Committer<V>): Promise<V[]> {
    const before = this.#last;
    let made: Commit;
    // Recorded before any exchange, so that a commit which has resolved anywhere is held everywhere.
    const record = () => {
      made = this.#last = { ...before, commits: before.commits + 1, snapshot: takeSnapshot(state) };
      return "";
    };
    return collective(contextOf(world), "commit", record, async (steps) => {
      await prepare?.(made.commits, () => Buffer.compare(before.snapshot, made.snapshot) !== 0);
      return steps.gatherAttempts(async () => {
        const { checkpoint, checkpointEvery = 1 } = this.#options;
        if (world.pe === 0 && checkpoint && made.commits % checkpointEvery === 0)
          await writeCheckpoint(checkpoint, made);
        return vote();
      });
    });
  }

  /**
   * Collective. Gives every worker the newest commit, from the lowest rank that has it. `committed` says that the job
   * has made commits, which must then be found.
   */
  async share(world: World, generation: number, committed: boolean): Promise<void> {
    const { checkpoint } = this.#options;
    let newest = await this.#findNewest(world);
    if (newest.generation === INITIAL && checkpoint) newest = await this.#findNewest(world, checkpoint);
    if (newest.generation === INITIAL && committed) {
      const loss = "every worker that held the last commit was lost";
      if (!checkpoint)
        throw new DistributedError("processGroup", `${loss}. Give elastic a checkpoint to survive that.`);
      if (world.pe === 0) complain(`${loss}, and there is no ${checkpoint} yet, so training starts again`);
    }
    // The old commit stays whole until the new one has arrived.
    const snapshot = world.pe === newest.rank ? this.#last.snapshot : new Uint8Array(newest.bytes);
    await world.broadcastInto(snapshot, newest.rank);
    this.#last = { generation, commits: newest.commits, snapshot };
    if (checkpoint && world.pe === 0) await prepareCheckpoint(checkpoint);
  }

  /** With a `file`, one worker on each host reads it first, as the hosts need not share a file system. */
  async #findNewest(world: World, file?: string) {
    let problem: string | undefined;
    try {
      const saved = file && world.localPe === 0 ? await readCheckpoint(file) : undefined;
      if (saved) this.#last = { ...saved, generation: FROM_FILE };
    } catch (error) {
      problem = (error as Error).message;
    }
    const { generation, commits, snapshot } = this.#last;
    const offers = await world.allgather({ rank: world.pe, generation, commits, bytes: snapshot.length, problem });
    const refusal = offers.find((offer) => offer.problem);
    if (refusal) throw new DistributedError("configuration", refusal.problem as string, { pes: [refusal.rank] });
    return offers.sort((a, b) => b.generation - a.generation || b.commits - a.commits || a.rank - b.rank)[0];
  }
}
