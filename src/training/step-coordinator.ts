import { DistributedError } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import type { Steps } from "../collectives/index.ts";
import type { Team } from "../collectives/team.ts";
import { Votes } from "./departures.ts";
import type { HeldTeam } from "./held-team.ts";
import { Loader, type Report, Status } from "./loader.ts";

/**
 * A ballot is one worker's input to the vote, a bitwise-or allreduce. It starts with the status, repeated for so many
 * bytes, an unusual length that keeps the vote from matching an allreduce of the program's. Then comes a bit for each
 * rank that has `left`, and a byte for each enclosing epoch, so that an outer loop's vote cannot match an inner one's.
 */
const STATUS_BYTES = 13;
/** How many of the others' collectives a worker that leaves in mid-step will refuse. */
const MOST_REFUSALS = 10_000;

/** Options of a `StepCoordinator`. */
export interface StepCoordinatorOptions {
  /** Once it aborts on any worker, all stop before the same step. */
  signal?: AbortSignal;
}

/** Admits a step only when every worker has a batch. All get the same decision, and the same error. */
export class StepCoordinator {
  readonly #team: Team;
  readonly #signal: AbortSignal | undefined;
  readonly #votes: Votes;
  #stop = new AbortController();
  #steps = 0;
  #stoppedBy: readonly number[] = [];
  #running = false;

  /** Not collective. `team` may be a process group or any other team. */
  constructor(team: Team, options: StepCoordinatorOptions = {}) {
    if (typeof team?.allreduce !== "function") {
      throw new DistributedError("topology", `a StepCoordinator needs a team or process group, not ${show(team)}`);
    }
    const { signal } = checkOptions("a StepCoordinator", options, ["signal"]);
    if (signal !== undefined && !(signal instanceof AbortSignal)) {
      const message = `a StepCoordinator's signal must be an AbortSignal, but is ${show(signal)}`;
      throw new DistributedError("configuration", message);
    }
    this.#team = team;
    this.#signal = signal;
    this.#votes = Votes.of(team);
  }

  /** How many steps the latest epoch has admitted. Not collective. */
  get steps(): number {
    return this.#steps;
  }

  /** The ranks that stopped the latest epoch early; empty if none did. The same on every worker. */
  get stoppedBy(): readonly number[] {
    return this.#stoppedBy;
  }

  /** Not collective. Ends the running epoch, or else the next, before the same step on every worker. */
  stop(): void {
    this.#stop.abort();
  }

  /**
   * Collective at each step. Yields this worker's batches for as long as every worker has one. Leaving the loop alone,
   * without `stop()` or the signal, is an error on the other workers.
   */
  async *epoch<T>(batches: Iterable<T> | AsyncIterable<T>): AsyncGenerator<T, void> {
    if (this.#running) throw new DistributedError("parallelism", "an epoch began before the last one had ended");
    this.#running = true;
    this.#steps = 0;
    this.#stoppedBy = [];
    const signal = this.#signal ? AbortSignal.any([this.#stop.signal, this.#signal]) : this.#stop.signal;
    const loader = new Loader(batches);
    const depth = this.#votes.depth++;
    let inStep = false;
    let finished = false;
    try {
      for (;;) {
        const report = await loader.next(signal);
        const ballot = await this.#votes.cast(() => this.#team.allreduce(this.#ballot(report.status, depth), "or"));
        finished = ballot[0] === Status.exhausted;
        if (ballot[0] !== Status.ready && !finished) return await this.#conclude(ballot, report);
        loader.undoLog.keep();
        if (finished) return;
        this.#steps++;
        inStep = true;
        yield report.batch as T;
        inStep = false;
      }
    } finally {
      this.#running = false;
      this.#votes.depth--;
      try {
        if (inStep) await this.#leave(signal.aborted, depth);
      } finally {
        // A stop that came too late for an epoch that ran to its end is for the next.
        if (!finished && this.#stop.signal.aborted) this.#stop = new AbortController();
        await loader.close();
      }
    }
  }

  /**
   * If this worker left in mid-step, its vote mismatches one of the step's collectives and both fail. That brings the
   * others out of their loops to vote too.
   */
  async #leave(deliberate: boolean, depth: number): Promise<void> {
    const status = deliberate ? Status.stopped : Status.left;
    const vote = (steps: Steps) => steps.allreduce(this.#ballot(status, depth), "or");
    const voteUntilMatched = async (team: HeldTeam) => {
      for (let refusals = 0; ; refusals++) {
        const ballot = await team.run("the end of its step coordinator's loop", vote).catch((error) => {
          if (error?.kind !== "parallelism" || refusals === MOST_REFUSALS) throw error;
        });
        if (ballot) return ballot;
      }
    };
    const ballot = await this.#votes.depart(voteUntilMatched, deliberate);
    if (ballot) return this.#conclude(ballot, { status });
    // The others will either leave in this step too, or get an error.
    this.#stoppedBy = this.#ranks;
  }

  get #ranks(): number[] {
    return [...this.#team.worldPes.keys()];
  }

  #ballot(status: Status, depth: number): Uint8Array {
    const { pe, size } = this.#team;
    const ballot = new Uint8Array(STATUS_BYTES + Math.ceil(size / 8) + depth).fill(status, 0, STATUS_BYTES);
    if (status === Status.left) ballot[STATUS_BYTES + (pe >> 3)] = 1 << (pe & 7);
    return ballot;
  }

  /** Ends an epoch early. If any worker has `left`, it calls no collective, as that worker may have gone on. */
  async #conclude(ballot: Uint8Array, report: Report): Promise<void> {
    if (!(ballot[0] & Status.left)) return this.#settle(report);
    const left = this.#ranks.filter((rank) => ballot[STATUS_BYTES + (rank >> 3)] & (1 << (rank & 7)));
    const allLeft = (ballot[0] & ~(Status.left | Status.stopped)) === 0;
    this.#stoppedBy = allLeft ? this.#ranks : left;
    const others = left.filter((rank) => rank !== this.#team.pe);
    if (allLeft || others.length === 0) return;
    const what = `${formatPes(others, "rank")} left the step coordinator's loop in step ${this.#steps}`;
    const message = `${what}, by an exception or a break. To end an epoch on purpose, call the coordinator's stop().`;
    const cause = report.status === Status.failed && { cause: report.error };
    throw new DistributedError("parallelism", message, { pes: this.#worldPes(others), strategy: "data", ...cause });
  }

  #worldPes(ranks: number[]): number[] {
    return ranks.map((rank) => this.#team.worldPes[rank]);
  }

  /** Finds out who ended the epoch, and throws unless they meant to. */
  async #settle({ status, error }: Report): Promise<void> {
    const problem = error instanceof Error ? `${error.name}: ${error.message}` : show(error);
    const stack = error instanceof Error ? `${error.stack}` : undefined;
    const reports = await this.#team.allgather({ status, problem, stack });
    const ranksThat = (wanted: number) => this.#ranks.filter((rank) => reports[rank].status & wanted);
    const [failed, stopping, short] = [Status.failed, Status.stopping | Status.stopped, Status.exhausted].map(
      ranksThat,
    );
    const when = `after ${this.#steps} step${this.#steps === 1 ? "" : "s"}`;
    if (failed.length > 0) {
      const first = reports[failed[0]];
      const remote = Object.assign(new Error(first.problem), { stack: first.stack });
      const message = `the loader of ${formatPes(failed, "rank")} failed ${when}: ${first.problem}`;
      const cause = status === Status.failed ? error : remote;
      throw new DistributedError("integration", message, { pes: this.#worldPes(failed), cause, library: "loader" });
    }
    this.#stoppedBy = stopping;
    if (stopping.length > 0) return;
    const sides = `${formatPes(short, "rank")} ran out of batches ${when}, while ${formatPes(ranksThat(Status.ready), "rank")}`;
    const message = `${sides} had more. Give every worker the same number of batches.`;
    throw new DistributedError("parallelism", message, { pes: this.#worldPes(short), strategy: "data" });
  }
}
