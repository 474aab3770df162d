import { DistributedError } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import type { Team } from "../collectives/team.ts";
import { departures } from "./departures.ts";

/** What a worker has to say before a step. Each is one bit of the vote. */
const Status = { ready: 1, exhausted: 2, stopping: 4, failed: 8 } as const;
type Status = (typeof Status)[keyof typeof Status];

/** An odd shape, so that a vote cannot be taken for one of the program's own collectives. */
const BALLOT_BYTES = 13;
/** How many of the others' collectives a worker that leaves in mid-step will refuse. */
const MOST_REFUSALS = 10_000;

interface Report<T = unknown> {
  status: Status;
  batch?: T;
  error?: unknown;
}

/** Options of a `StepCoordinator`. */
export interface StepCoordinatorOptions {
  /** Once it aborts on any worker, all stop before the same step. */
  signal?: AbortSignal;
}

/** Admits a step only when every worker has a batch. All get the same decision, and the same error. */
export class StepCoordinator {
  readonly #team: Team;
  readonly #signal: AbortSignal | undefined;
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
  }

  /** How many steps the latest epoch has admitted. Not collective. */
  get steps(): number {
    return this.#steps;
  }

  /** The ranks whose `break` or abort signal ended the latest epoch; empty if none did. The same on every worker. */
  get stoppedBy(): readonly number[] {
    return this.#stoppedBy;
  }

  /** Collective at each step. Yields this worker's batches for as long as every worker has one. */
  async *epoch<T>(batches: Iterable<T> | AsyncIterable<T>): AsyncGenerator<T, void> {
    if (this.#running) throw new DistributedError("parallelism", "an epoch began before the last one had ended");
    this.#running = true;
    this.#steps = 0;
    this.#stoppedBy = [];
    const loader = new Loader(batches);
    let inStep = false;
    try {
      for (;;) {
        const report = await loader.next(this.#signal);
        if (!(await this.#decide(report))) return;
        this.#steps++;
        inStep = true;
        yield report.batch as T;
        inStep = false;
      }
    } finally {
      this.#running = false;
      try {
        if (inStep) await this.#leave();
      } finally {
        await loader.close();
      }
    }
  }

  /**
   * If this worker left in mid-step, its vote meets one of the step's collectives and both fail. That brings the
   * others out of their loops to vote too.
   */
  async #leave(): Promise<void> {
    for (let refusals = 0; ; refusals++) {
      const votes = await departures
        .during(() => this.#vote(Status.stopping))
        .catch((error) => {
          if (error?.kind !== "parallelism" || refusals === MOST_REFUSALS) throw error;
        });
      if (votes) return this.#settle({ status: Status.stopping });
    }
  }

  async #vote(status: Status): Promise<number> {
    return (await this.#team.allreduce(new Uint8Array(BALLOT_BYTES).fill(status), "or"))[0];
  }

  async #decide(report: Report): Promise<boolean> {
    const votes = await this.#vote(report.status);
    if (votes !== Status.ready && votes !== Status.exhausted) await this.#settle(report);
    return votes === Status.ready;
  }

  /** Finds out who ended the epoch, and throws unless they meant to. */
  async #settle({ status, error }: Report): Promise<void> {
    const problem = error instanceof Error ? `${error.name}: ${error.message}` : show(error);
    const stack = error instanceof Error ? `${error.stack}` : undefined;
    const reports = await this.#team.allgather({ status, problem, stack });
    const ranksThat = (wanted: Status) => [...reports.keys()].filter((rank) => reports[rank].status === wanted);
    const blame = (ranks: number[]) => ranks.map((rank) => this.#team.worldPes[rank]);
    const [failed, stopping, short] = [Status.failed, Status.stopping, Status.exhausted].map(ranksThat);
    const when = `after ${this.#steps} step${this.#steps === 1 ? "" : "s"}`;
    if (failed.length > 0) {
      const first = reports[failed[0]];
      const remote = Object.assign(new Error(first.problem), { stack: first.stack });
      const message = `the loader of ${formatPes(failed, "rank")} failed ${when}: ${first.problem}`;
      const cause = status === Status.failed ? error : remote;
      throw new DistributedError("integration", message, { pes: blame(failed), cause, library: "loader" });
    }
    this.#stoppedBy = stopping;
    if (stopping.length > 0) return;
    const sides = `${formatPes(short, "rank")} ran out of batches ${when}, while ${formatPes(ranksThat(Status.ready), "rank")}`;
    const message = `${sides} had more. Give every worker the same number of batches.`;
    throw new DistributedError("parallelism", message, { pes: blame(short), strategy: "data" });
  }
}

/** Turns whatever a worker's batches do into a report. */
class Loader<T> {
  readonly #batches: AsyncGenerator<T, void>;
  #loading = false;

  constructor(batches: Iterable<T> | AsyncIterable<T>) {
    this.#batches = (async function* () {
      yield* batches;
    })();
  }

  next(signal: AbortSignal | undefined): Promise<Report<T>> {
    if (signal?.aborted) return Promise.resolve({ status: Status.stopping });
    const { promise, resolve } = Promise.withResolvers<Report<T>>();
    const stop = () => resolve({ status: Status.stopping });
    const settle = (report: Report<T>) => {
      this.#loading = false;
      signal?.removeEventListener("abort", stop);
      resolve(report);
    };
    signal?.addEventListener("abort", stop, { once: true });
    this.#loading = true;
    this.#batches.next().then(
      ({ done, value }) => settle(done ? { status: Status.exhausted } : { status: Status.ready, batch: value }),
      (error) => settle({ status: Status.failed, error }),
    );
    return promise;
  }

  /** A loader that an abort left in mid-load is not waited for. */
  async close(): Promise<void> {
    const closed = this.#batches.return();
    if (this.#loading) closed.catch(() => {});
    else await closed;
  }
}
