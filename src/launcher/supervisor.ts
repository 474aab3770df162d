// One host's part of a job: which exits are failures, which workers are replaced, and the status at the end.
// A fixed job is the case with no restarts, in which the first PE to fail ends all.
import type { Settings } from "../base/settings.ts";
import type { Program } from "../bootstrap/launch.ts";
import type { ElasticConfiguration, Outcome, ToLauncher } from "../bootstrap/protocol.ts";
import { Coordinator } from "./coordinator.ts";
import { type ElasticOptions, resolveLimits } from "./limits.ts";
import type { OpenRegistry } from "./registry.ts";
import type { Worker } from "./worker.ts";
import { WorkerPool } from "./worker-pool.ts";

/** After a failure, workers that are about to print the same error or a usage line get this long to do so. */
const GRACE_MS = 200;
/** The same, for workers that have been left to end by themselves. */
const LONG_GRACE_MS = 1000;

const MIXED =
  "a PE has an `elastic` section in its Horovod configuration, but one has called init without it. " +
  "Give every PE the same configuration.";

type Failure = Required<Outcome>;

export class Supervisor {
  readonly #pool: WorkerPool;
  readonly #coordinator: Coordinator;
  readonly #done = Promise.withResolvers<void>();
  /** How many workers this host keeps running. */
  #wanted: number;
  /** The workers that exited with status 0 before training began. That is a failure only if another waits in `init`. */
  readonly #departed: Worker[] = [];
  /** Whether a PE has begun to open a fixed job's world. */
  #metAsFixed = false;
  /** Set once this host's part is ending. */
  #outcome: Outcome | undefined;
  #lastLoss: string | undefined;
  /** The first status other than 0 of a worker that outlived the job. */
  #lateStatus = 0;

  constructor(
    program: Program,
    settings: Settings,
    private readonly flags: ElasticOptions,
    private readonly openRegistry: OpenRegistry,
  ) {
    this.#wanted = settings.pes;
    this.#pool = new WorkerPool(program, settings, {
      heard: (worker, message) => this.#heard(worker, message),
      exited: (worker) => this.#exited(worker),
      end: (exitCode, failure) => this.#end({ exitCode, failure }),
    });
    this.#coordinator = new Coordinator(this.#pool, {
      updated: () => this.#refill(),
      ended: (outcome) => this.#conclude(outcome),
    });
  }

  /** Resolves to the job's exit status. A job that starts as a fixed one turns elastic if a PE's configuration asks. */
  async run(elastic: boolean): Promise<number> {
    const [pool, coordinator] = [this.#pool, this.#coordinator];
    if (elastic) this.#makeElastic();
    while (pool.workers.size < this.#wanted && pool.start());
    if (!elastic) coordinator.openFixed(this.#wanted);
    pool.signals.listen();
    await this.#done.promise;
    await Promise.all([coordinator.close(), pool.drained()]);
    const { failure, exitCode } = this.#outcome as Outcome;
    const late = coordinator.view.job.outcome && !coordinator.tookPart ? "training has already ended" : undefined;
    const lastLine = failure ?? late;
    // It comes after the workers' own output, so that it is not lost among that.
    if (lastLine) await pool.output.say(lastLine);
    return exitCode ?? (this.#lateStatus || (failure ? 1 : pool.signals.status));
  }

  #makeElastic(): void {
    this.#pool.makeElastic();
    process.on("SIGTTIN", () => this.#resize(1)).on("SIGTTOU", () => this.#resize(-1));
  }

  #heard(worker: Worker, message: ToLauncher): void {
    worker.hear(message);
    this.#metAsFixed ||= message.type === "fence" && message.generation === 0;
    if (message.type === "arrived" && this.#pool.fixed && !this.#outcome) this.#makeElastic();
    if (this.#metAsFixed && !this.#pool.fixed) this.#end({ failure: MIXED, exitCode: 1 });
    if (message.type === "arrived" && !this.#coordinator.limits && !this.#outcome)
      this.#configure(message.configuration);
    if (message.type === "failed") this.#failed(worker, message.outcome);
    else this.#coordinator.hear(worker, message);
  }

  /** The first worker to arrive brings the configuration for all. */
  #configure(configuration: ElasticConfiguration): void {
    try {
      const limits = resolveLimits(this.flags, configuration);
      this.#coordinator.openElastic(limits, this.openRegistry);
      this.#wanted = limits.localWorkers;
      this.#refill();
      setInterval(
        () => this.#pool.workers.forEach((worker) => void worker.checkHealth()),
        limits.healthCheckMs / 2,
      ).unref();
    } catch (error) {
      this.#end({ failure: (error as Error).message, exitCode: 1 });
    }
  }

  /** A worker has reported an abort or an uncaught error, or that it is exiting too early. */
  #failed(worker: Worker, outcome: Outcome): void {
    const { fixed, signals, workers } = this.#pool;
    if (!fixed) {
      if (this.#coordinator.isMember(worker)) this.#endEverywhere(outcome);
    } else if (signals.handled) {
      // After a signal, only the exit status tells whether this is a failure.
      worker.failure ??= outcome.failure;
    } else if (!workers.values().some(({ process, record }) => process.disconnected && record.phase === "working")) {
      // A peer that is disconnected but unfinished has died, and its exit will be reported as the cause instead.
      this.#end(outcome);
    }
  }

  #exited(worker: Worker): void {
    const { process, record, dismissed } = worker;
    const { fixed, signals } = this.#pool;
    const loss = { failure: worker.exitReport, exitCode: process.status || 1 };
    const needed = !dismissed && !this.#outcome && !(fixed && record.phase === "finished");
    if (signals.excuse(process, dismissed ? 0 : process.status, needed) || dismissed) this.#lastLoss ??= loss.failure;
    else if (this.#outcome || this.#coordinator.proposed) this.#exitedAtTheEnd(process.status, loss.failure);
    else if (fixed) this.#exitedFromFixedJob(worker, loss);
    else this.#exitedFromElasticJob(worker, loss);
    this.#coordinator.publish();
    this.#refill();
    if (this.#outcome && this.#pool.empty) this.#done.resolve();
  }

  #exitedFromFixedJob(worker: Worker, loss: Failure): void {
    const { phase } = worker.record;
    if (worker.process.status !== 0) this.#end(loss, phase === "finished" ? LONG_GRACE_MS : GRACE_MS);
    else if (phase === "working") this.#end({ ...loss, failure: `${loss.failure} before the job had finished` });
    else this.#departed.push(worker);
  }

  #exitedFromElasticJob(worker: Worker, loss: Failure): void {
    const { process, record } = worker;
    const pool = this.#pool;
    if (pool.signals.stopping) this.#end(loss);
    else if (this.#coordinator.training || record.training || process.killed) {
      this.#lastLoss = loss.failure;
      pool.output.say(`${loss.failure}${pool.givenUp ? ". Too many have died at their start to try again." : ""}`);
    } else if (process.status === 0) this.#departed.push(worker);
    else if (this.#coordinator.isMember(worker)) this.#endEverywhere(loss);
    else this.#end(loss);
  }

  #exitedAtTheEnd(status: number, failure: string): void {
    if (status === 0 || this.#outcome?.exitCode) return;
    this.#lateStatus ||= status;
    const ending = (this.#outcome ?? this.#coordinator.proposed) as Outcome;
    // After training has ended well the others are left alone, as one of them may be saving the model.
    if (ending.failure || ending.exitCode) this.#dismissAllAfter(LONG_GRACE_MS);
    else this.#pool.output.say(`${failure} after training had ended`);
  }

  /** Replaces the workers that an elastic job has lost, and ends this host's part if none is left or can come. */
  #refill(): void {
    const [pool, departed] = [this.#pool, this.#departed];
    const { training, anyArrived, proposed, view } = this.#coordinator;
    if (this.#outcome || proposed) return;
    const begun = !pool.fixed && view.job.members.length > 0;
    const waiting = pool.fixed ? pool.workers.values().some((pe) => pe.pendingFence !== undefined) : anyArrived;
    if (departed.length > 0 && waiting && !begun && !training) {
      const [who, others] = pool.fixed ? [`PE ${departed[0].number}`, "other PEs"] : ["a worker", "others"];
      this.#end({ failure: `${who} exited with status 0 while ${others} were waiting for it in init()`, exitCode: 1 });
      return;
    }
    const restarts = !pool.fixed && !pool.signals.stopping;
    if (restarts && training) pool.fill(this.#wanted);
    else if (restarts && (!begun || anyArrived)) pool.fill(this.#wanted - departed.length);
    if (!pool.empty) return;
    // A loss that was made good before the first generation does not count against a job that then ran to its end.
    if (!restarts || (!training && departed.length >= this.#wanted)) this.#conclude({});
    else this.#end({ failure: `no worker is left on this host: ${this.#lastLoss}`, exitCode: 1 });
  }

  #resize(change: number): void {
    const [pool, { limits, view }] = [this.#pool, this.#coordinator];
    if (!limits || this.#outcome) return;
    const elsewhere = [...view.workers.keys()].filter((name) => !name.startsWith(pool.host)).length;
    const [wanted, total] = [this.#wanted + change, this.#wanted + change + elsewhere];
    if (change > 0 ? total > limits.maxWorkers : total < limits.minWorkers || wanted < 1) {
      pool.output.say(`this host stays at ${this.#wanted} worker(s), as the job's limits allow no ${wanted}`);
      return;
    }
    this.#wanted = wanted;
    pool.cancelStarts();
    pool.resetBackoff();
    for (const worker of [...pool.workers].filter(({ dismissed }) => !dismissed).slice(wanted))
      worker.dismiss("SIGKILL");
    this.#refill();
  }

  #endEverywhere(outcome: Outcome): void {
    if (!this.#outcome) this.#coordinator.propose(outcome);
    // The worker has printed its own abort, as it knew that the job was over.
    else if (outcome.exitCode) this.#end({ exitCode: outcome.exitCode });
  }

  /** Ends this host's workers, also those that an earlier outcome left running. Returns the job's status. */
  #end({ failure, exitCode = 1 }: Outcome, graceMs = GRACE_MS): number {
    const earlier = this.#outcome;
    if (earlier?.exitCode) return earlier.exitCode;
    this.#dismissAllAfter(graceMs);
    this.#settle({ failure: earlier?.failure ?? failure, exitCode });
    return exitCode;
  }

  /** Ends this host's part with the job's outcome. If that has no status, the members end by themselves. */
  #conclude(outcome: Outcome): void {
    if (this.#outcome) return;
    if (outcome.exitCode) {
      this.#end(outcome);
      return;
    }
    for (const worker of this.#pool.workers) {
      if (this.#coordinator.isMember(worker)) worker.send({ type: "over", outcome });
      else worker.dismiss("SIGKILL");
    }
    if (outcome.failure) this.#dismissAllAfter(this.#coordinator.limits?.timeoutMs ?? GRACE_MS);
    this.#settle(outcome);
  }

  #settle(outcome: Outcome): void {
    this.#outcome = outcome;
    this.#pool.cancelStarts();
    this.#coordinator.retire();
    if (this.#pool.empty) this.#done.resolve();
  }

  #dismissAllAfter(delayMs: number): void {
    setTimeout(() => this.#pool.workers.forEach((worker) => void worker.dismiss("SIGTERM")), delayMs);
  }
}
