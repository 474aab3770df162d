// Commits: each worker keeps the last one in memory, and after a change of workers the newest is broadcast to all.
import { DistributedError } from "../../base/errors.ts";
import { complain } from "../../bootstrap/exit.ts";
import { collective, type Steps } from "../../collectives/index.ts";
import { contextOf } from "../../runtime/team-context.ts";
import type { World } from "../../world/world.ts";
import type { OptimizerState, OptimizerStates } from "../optimizer-states.ts";
import { type Checkpoint, prepareCheckpoint } from "./checkpoint.ts";
import { announceResumption, loadCommit, saveCommit, scatterParts } from "./checkpoint-io.ts";
import { type Outline, outlineOf } from "./fit.ts";
import { restoreSnapshot, takeSnapshot } from "./snapshot.ts";
import type { ElasticOptions } from "./types.ts";

/** Generation numbers that order a checkpoint before any commit in memory, and the initial state before that. */
const [FROM_FILE, INITIAL] = [-1, -2];
const NOTHING = new Uint8Array();

/** What a worker records when it calls `commit`. */
interface Copy {
  snapshot: Uint8Array;
  /** A snapshot of this worker's optimizers, or no bytes if they hold nothing. */
  own: Uint8Array;
}

interface Commit extends Copy {
  /**
   * The last generation that trained from it. This comes before `commits` in choosing the newest, as a worker that
   * was cut off may hold a commit that the others never made.
   */
  generation: number;
  commits: number;
  /** The generation that made or loaded it. With `commits`, this identifies it. */
  origin: number;
}

/** What the caller adds to a commit. */
export interface Committer<V> {
  /** Runs before the checkpoint is written. `differs` says whether the state has changed since the last commit. */
  prepare?(commits: number, differs: () => boolean): Promise<void>;
  vote(): V;
}

/** One worker's last commit. */
export class History {
  readonly #options: ElasticOptions;
  readonly #outline: Outline;
  /** The newest commit that every worker is known to have called. */
  #last: Commit;
  /** The commits that this worker has called since, oldest first. The first may have resolved on another worker. */
  #pending: Copy[] = [];
  /** Whether the last commit has yet to go to the checkpoint. The same on all workers. */
  #unsaved = false;
  /** The file that this worker has read, until the workers have shared it. */
  #loaded: { checkpoint: Checkpoint; doubts: string[] } | undefined;

  constructor(initial: object, options: ElasticOptions) {
    this.#options = options;
    this.#last = { generation: INITIAL, origin: INITIAL, commits: 0, snapshot: takeSnapshot(initial), own: NOTHING };
    this.#outline = options.checkpoint ? outlineOf(initial) : new Map();
  }

  get hasCheckpoint(): boolean {
    return this.#options.checkpoint !== undefined;
  }

  /** A fresh copy of the last committed state. */
  state(): unknown {
    return restoreSnapshot(this.#last.snapshot);
  }

  /**
   * Collective, with one place in the world's order on all workers, however long the checkpoint takes. It resolves to
   * their votes. If any cannot record or write the state, all reject.
   */
  commit<V>(world: World, state: object, optimizers: OptimizerStates, { prepare, vote }: Committer<V>): Promise<V[]> {
    const context = contextOf(world);
    let copy: Copy | undefined;
    const record = () => {
      const held = optimizers.save();
      copy = { snapshot: takeSnapshot(state), own: held.size > 0 ? takeSnapshot(held) : NOTHING };
      this.#pending.push(copy);
      return "";
    };
    const forget = () => {
      this.#pending = this.#pending.filter((other) => other !== copy);
    };
    const agreed = async (steps: Steps) => {
      const before = this.#last;
      const { generation } = before;
      const made = { ...(copy as Copy), generation, origin: generation, commits: before.commits + 1 };
      this.#last = made;
      this.#unsaved = true;
      forget();
      await prepare?.(made.commits, () => Buffer.compare(before.snapshot, made.snapshot) !== 0);
      return steps.gatherAttempts(async () => {
        if (made.commits % (this.#options.checkpointEvery ?? 1) === 0) await this.#save(world, steps);
        return vote();
      });
    };
    return collective(context, "commit", record, agreed).catch((error) => {
      // If the world is still alive, all workers have refused this commit. Otherwise another may hold it.
      if (!context.ended) forget();
      throw error;
    });
  }

  /** Collective. Writes the last commit, if `checkpointEvery` skipped it. `prepare` runs before that. */
  finish(world: World, prepare?: () => Promise<void>): Promise<void> {
    const saveLast = async (steps: Steps) => {
      if (!this.hasCheckpoint || !this.#unsaved) return;
      await prepare?.();
      await steps.gatherAttempts(() => this.#save(world, steps));
    };
    return collective(contextOf(world), "the end of elastic", () => "", saveLast);
  }

  async #save(world: World, steps: Steps): Promise<void> {
    const { checkpoint } = this.#options;
    this.#unsaved = false;
    if (checkpoint) await saveCommit(world, steps, checkpoint, this.#last, this.#outline);
  }

  /**
   * Collective. Gives every worker the newest commit, from the lowest rank that has it, and takes the optimizers back
   * to it. `committed` says that the job has made commits, which must then be found.
   */
  async share(world: World, generation: number, committed: boolean, optimizers: OptimizerStates): Promise<void> {
    const { checkpoint } = this.#options;
    let newest = await this.#findNewest(world);
    if (newest.generation === INITIAL && checkpoint) newest = await this.#findNewest(world, checkpoint);
    if (newest.generation === INITIAL && committed) {
      const loss = "every worker that held the last commit was lost";
      if (!checkpoint)
        throw new DistributedError("processGroup", `${loss}. Give elastic a checkpoint to survive that.`);
      if (world.pe === 0) complain(`${loss}, and there is no ${checkpoint} yet, so training starts again`);
    }
    const { rank, commits, bytes, workers } = newest;
    const fromFile = newest.generation === FROM_FILE;
    // The old commit stays whole until the new one has arrived.
    const snapshot = world.pe === rank ? this.#last.snapshot : new Uint8Array(bytes);
    await world.broadcastInto(snapshot, rank);
    const own = fromFile ? await scatterParts(world, rank, workers, this.#loaded?.checkpoint) : this.#ownPartOf(newest);
    if (fromFile && world.pe === rank)
      await announceResumption(checkpoint as string, commits, this.#loaded?.doubts ?? []);
    this.#last = { generation, origin: fromFile ? generation : newest.origin, commits, snapshot, own: own ?? NOTHING };
    this.#pending = [];
    this.#loaded = undefined;
    // The worker that was writing it may be the one that was lost.
    this.#unsaved = !fromFile && commits > 0;
    optimizers.startTracking();
    if (commits > 0) optimizers.reset(await restoreOptimizers(world, this.#last.own));
    if (checkpoint && world.pe === 0) await prepareCheckpoint(checkpoint);
  }

  /** This worker's optimizers as of that commit. Undefined if it did not take part in the commit. */
  #ownPartOf({ origin, commits }: { origin: number; commits: number }): Uint8Array | undefined {
    const last = this.#last;
    if (last.origin === origin && last.commits === commits) return last.own;
    return last.generation === origin && last.commits + 1 === commits ? this.#pending[0]?.own : undefined;
  }

  /** With a `file`, one worker on each host reads it first, as the hosts need not share a file system. */
  async #findNewest(world: World, file?: string) {
    let problem: string | undefined;
    try {
      if (file && world.localPe === 0) await this.#load(file);
    } catch (error) {
      problem = (error as Error).message;
    }
    const { generation, origin, commits, snapshot } = this.#last;
    const workers = this.#loaded?.checkpoint.workers ?? 0;
    const own = { rank: world.pe, generation, origin, commits, bytes: snapshot.length, workers, problem };
    const candidates = await world.allgather(own);
    const refusal = candidates.find((candidate) => candidate.problem);
    if (refusal) throw new DistributedError("configuration", refusal.problem as string, { pes: [refusal.rank] });
    return candidates.sort((a, b) => b.generation - a.generation || b.commits - a.commits || a.rank - b.rank)[0];
  }

  async #load(file: string): Promise<void> {
    this.#loaded = await loadCommit(file, this.#last.snapshot);
    if (!this.#loaded) return;
    const { commits, snapshot } = this.#loaded.checkpoint;
    this.#last = { generation: FROM_FILE, origin: FROM_FILE, commits, snapshot, own: NOTHING };
  }
}

/** Collective. A worker keeps its own sums and residuals, and a new one takes the others' counts. */
async function restoreOptimizers(world: World, own: Uint8Array): Promise<Map<string, OptimizerState>> {
  const states = own.length > 0 ? (restoreSnapshot(own) as Map<string, OptimizerState>) : new Map();
  const counts = Array.from(states, ([id, { set, passes, exchanges }]) => ({ id, set, passes, exchanges }));
  for (const { id, set, passes, exchanges } of (await world.allgather(counts)).flat()) {
    const state = states.get(id) ?? { set, passes, exchanges, sums: new Map(), residuals: new Map() };
    state.passes = Math.max(state.passes, passes);
    state.exchanges = Math.max(state.exchanges, exchanges);
    states.set(id, state);
  }
  return states;
}
