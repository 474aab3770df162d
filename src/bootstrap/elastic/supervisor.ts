// One host's part of an elastic job: it keeps the workers running, and passes between them and the registry.

import type { LocalPes, Owner } from "../local-pes.ts";
import type { PeProcess } from "../pe-process.ts";
import { Crew } from "./crew.ts";
import { breach, decide, decideAtTimeout, isFirstProgress, newJob, type View, withoutEvicted } from "./job.ts";
import {
  type Limits,
  mergeOptions,
  type Outcome,
  resolveLimits,
  type SupervisionOptions,
  type ToSupervisor,
} from "./protocol.ts";
import type { OpenRegistry, Registry, RegistryListener } from "./registry.ts";
import type { WorkerProcess } from "./worker-process.ts";

/** Once a failed job has lost a worker, the others get this long to print their errors. */
const GRACE_MS = 500;

export class Supervisor implements RegistryListener, Owner {
  readonly #pes: LocalPes;
  readonly #flags: SupervisionOptions;
  readonly #openRegistry: OpenRegistry;
  readonly #crew: Crew;
  readonly #done = Promise.withResolvers<void>();
  /** Known once the first worker has brought the program's configuration. */
  #joined: { limits: Limits; registry: Registry; startTimeoutMs?: number } | undefined;
  #view: View = { job: newJob(), workers: new Map() };
  #wanted: number;
  /** Workers that exited with status 0 before any had entered `elastic`, as in a program that never does. */
  #departures = 0;
  #highestCommit = 0;
  #leaseUntil: number | undefined;
  /** The wait for the generation after this one. Each eviction starts it anew, so that replacements can come. */
  #wait: { generation: number; evictions: number; timer: Timer } | undefined;
  #proposed: Outcome | undefined;
  #outcome: Outcome | undefined;
  #lastLoss: Outcome | undefined;
  #status = 0;
  #tookPart = false;

  constructor(pes: LocalPes, flags: SupervisionOptions, tagged: boolean, openRegistry: OpenRegistry) {
    this.#pes = pes;
    this.#openRegistry = openRegistry;
    this.#flags = flags;
    this.#wanted = flags.localWorkers ?? 1;
    this.#crew = new Crew(pes, tagged, {
      heard: (worker, message) => this.#heard(worker, message),
      exited: (worker) => this.#exited(worker),
      unstartable: (error) => this.#conclude({ failure: `could not start a worker: ${error.message}`, exitCode: 1 }),
    });
  }

  /** Resolves to the job's exit status. */
  async run(started: readonly PeProcess[]): Promise<number> {
    this.#pes.owner = this;
    this.#pes.signals.listen();
    for (const process of started) this.#crew.adopt(process);
    process.on("SIGTTIN", () => this.#resize(1)).on("SIGTTOU", () => this.#resize(-1));
    if (started.length === 0) this.#crew.fill(this.#wanted);
    await this.#done.promise;
    await Promise.all([this.#joined?.registry.close(), this.#crew.drained()]);
    const { failure, exitCode } = this.#outcome as Outcome;
    const late = this.#view.job.outcome && !this.#tookPart ? "training has already ended" : undefined;
    const lastWord = failure ?? late;
    if (lastWord) await this.#pes.output.say(lastWord);
    return exitCode ?? (this.#status || (failure ? 1 : this.#pes.signals.status));
  }

  end(exitCode: number, failure?: string): number {
    this.#conclude({ exitCode, failure });
    // This host's part may have ended well before, as while a worker saves the model.
    const outcome = this.#outcome as Outcome;
    this.#outcome = { failure: outcome.failure ?? failure, exitCode: outcome.exitCode ?? exitCode };
    return outcome.exitCode ?? exitCode;
  }

  stopping(): void {
    this.#crew.cancelStarts();
  }

  changed(latest: View): void {
    if (!this.#joined) return;
    // etcd forgets an ended job after a while, which may be before its workers have shut down.
    const view = withoutEvicted(this.#view.job.outcome ? { ...latest, job: this.#view.job } : latest);
    const { limits, registry } = this.#joined;
    this.#view = view;
    for (const worker of this.#crew.workers) {
      if (view.job.evicted.includes(worker.record.name)) {
        worker.kill(`did not come to the next generation within ${limits.timeoutMs / 1000} s, and was killed`);
        continue;
      }
      const isNew = worker.record.generation === 0;
      if (!worker.inform(view, limits)) continue;
      if (isNew && worker.record.generation > 0) this.#crew.forgive();
      this.#tookPart ||= worker.record.generation > 0;
      this.#publish();
    }
    if (view.job.outcome) this.#conclude(view.job.outcome);
    if (this.#outcome) return;
    const next = this.#proposed ? { ...view.job, outcome: this.#proposed } : decide(view, limits);
    if (next) registry.propose(next);
    this.#timeTheWait(limits);
    this.#refill();
  }

  leased(until: number): void {
    this.#leaseUntil = until;
    for (const { channel } of this.#crew.workers) channel.send({ type: "lease", until });
  }

  lost(failure: string): void {
    this.#conclude({ failure });
    // Workers that have finished training still need the registry to shut down together.
    for (const { channel } of this.#crew.workers) channel.send({ type: "broken", reason: failure, pes: [] });
  }

  get #training(): boolean {
    return this.#view.job.training || this.#crew.workers.values().some(({ record }) => record.training);
  }

  get #anyArrived(): boolean {
    return this.#crew.workers.values().some(({ record }) => record.phase === "arrived");
  }

  #isMember({ record }: WorkerProcess): boolean {
    return record.generation > 0 && this.#view.job.members.includes(record.name);
  }

  #publish(): void {
    // Workers may outlive an ended job's key, and their commits are not those of the next job with its name.
    const highestCommit = this.#outcome ? 0 : this.#highestCommit;
    this.#joined?.registry.publish([...this.#crew.workers].map(({ record }) => ({ ...record, highestCommit })));
  }

  #heard(worker: WorkerProcess, message: ToSupervisor): void {
    if (message.type === "progress") {
      this.#highestCommit = Math.max(this.#highestCommit, message.commits);
      if (!isFirstProgress(this.#view.job, message.commits)) return;
    }
    if (message.type === "arrived" && !this.#outcome) this.#join(message.options);
    if (message.type === "arrived" && this.#leaseUntil) worker.channel.send({ type: "lease", until: this.#leaseUntil });
    if (message.type === "failed" && this.#isMember(worker)) this.#propose(message.outcome);
    else this.#publish();
  }

  #join(configured: SupervisionOptions): void {
    if (this.#joined) return;
    try {
      const options = mergeOptions(this.#flags, configured);
      const limits = resolveLimits(options);
      const registry = this.#openRegistry(options.discoveryServer, this.#crew.host, limits, this);
      const startTimeoutMs = options.startTimeoutMs && Math.min(options.startTimeoutMs, options.timeoutMs ?? Infinity);
      this.#joined = { limits, registry, startTimeoutMs };
      this.#wanted = limits.localWorkers;
      this.#refill();
      setInterval(() => this.#checkHealth(), limits.healthCheckMs / 2).unref();
    } catch (error) {
      this.#conclude({ failure: (error as Error).message, exitCode: 1 });
    }
  }

  #checkHealth(): void {
    for (const worker of this.#crew.workers) if (worker.staysStopped()) worker.kill("stayed suspended, and was killed");
  }

  #exited(worker: WorkerProcess): void {
    const { status, fate, killed } = worker.process;
    const { signals } = this.#pes;
    const loss = { failure: `${worker.label} ${worker.verdict ?? fate}`, exitCode: status || 1 };
    const excused = signals.excuse(worker.process, worker.dismissed ? 0 : status, !this.#outcome && !worker.dismissed);
    if (worker.dismissed || excused) this.#lastLoss ??= loss;
    else if (this.#outcome || this.#proposed) this.#exitedAtTheEnd(status, loss.failure);
    else if (signals.stopping) this.#conclude(loss);
    else if (this.#training || worker.record.training || killed) {
      this.#lastLoss = loss;
      this.#pes.output.say(
        `${loss.failure}${this.#crew.givenUp ? ". Too many have died at their start to try again." : ""}`,
      );
    } else if (status === 0) this.#departures++;
    else if (this.#view.job.members.includes(worker.record.name)) this.#propose(loss);
    else this.#conclude(loss);
    this.#publish();
    this.#refill();
    if (this.#outcome && this.#crew.empty) this.#done.resolve();
  }

  #exitedAtTheEnd(status: number, failure: string): void {
    if (status === 0) return;
    this.#status ||= status;
    const { failure: known, exitCode } = (this.#outcome ?? this.#proposed) as Outcome;
    // After training has ended well the others are left alone, as one of them may be saving the model.
    if (known || exitCode) this.#dismissAllAfter(GRACE_MS);
    else this.#pes.output.say(`${failure} after training had ended`);
  }

  #refill(): void {
    if (this.#outcome || this.#proposed) return;
    if (this.#pes.signals.stopping) {
      if (this.#crew.empty) this.#conclude({});
      return;
    }
    const begun = this.#view.job.members.length > 0;
    if (this.#training) this.#crew.fill(this.#wanted);
    else if (this.#departures > 0 && this.#anyArrived && !begun) {
      this.#conclude({
        failure: "a worker exited with status 0 while others were waiting for it in init()",
        exitCode: 1,
      });
    } else if (!begun || this.#anyArrived) this.#crew.fill(this.#wanted - this.#departures);
    if (!this.#crew.empty) return;
    // A loss that was made good before the first generation does not count against a job that then ran to its end.
    const whole = !this.#training && this.#departures >= this.#wanted;
    this.#conclude(whole ? {} : { exitCode: 1, failure: `no worker is left on this host: ${this.#lastLoss?.failure}` });
  }

  #resize(change: number): void {
    if (!this.#joined || this.#outcome) return;
    const { minWorkers, maxWorkers } = this.#joined.limits;
    const elsewhere = [...this.#view.workers.keys()].filter((name) => !name.startsWith(this.#crew.host)).length;
    const [wanted, total] = [this.#wanted + change, this.#wanted + change + elsewhere];
    if (change > 0 ? total > maxWorkers : total < minWorkers || wanted < 1) {
      this.#pes.output.say(`this host stays at ${this.#wanted} worker(s), as the job's limits allow no ${wanted}`);
      return;
    }
    this.#wanted = wanted;
    this.#crew.cancelStarts();
    this.#crew.forgive();
    for (const worker of [...this.#crew.workers].filter(({ dismissed }) => !dismissed).slice(wanted)) worker.dismiss();
    this.#refill();
  }

  #timeTheWait(limits: Limits): void {
    const { generation, members, evicted } = this.#view.job;
    const evictions = evicted.length;
    const waiting = (this.#training || this.#anyArrived) && (members.length === 0 || breach(this.#view) !== undefined);
    if (waiting && this.#wait?.generation === generation && this.#wait.evictions === evictions) return;
    clearTimeout(this.#wait?.timer);
    const starting = members.length === 0 && !this.#training;
    const timeoutMs = (starting && this.#joined?.startTimeoutMs) || limits.timeoutMs;
    this.#wait = waiting
      ? { generation, evictions, timer: setTimeout(() => this.#waitedOut({ ...limits, timeoutMs }), timeoutMs) }
      : undefined;
  }

  #waitedOut(limits: Limits): void {
    const next = decideAtTimeout(this.#view, limits);
    const late = next.evicted.slice(this.#view.job.evicted.length);
    if (next.outcome) {
      this.#propose(next.outcome);
      return;
    }
    // Through the registry, as the host of a late worker may itself be what is stuck.
    this.#joined?.registry.propose(next);
    const remote = late.filter((name) => !name.startsWith(this.#crew.host)).join(", ");
    if (remote) this.#pes.output.say(`dropping ${remote}, which held the job up for ${limits.timeoutMs / 1000} s`);
    this.#wait?.timer.refresh();
  }

  /** Ends the job on every host. */
  #propose(outcome: Outcome): void {
    this.#proposed ??= outcome;
    if (this.#outcome) this.#status ||= outcome.exitCode ?? 0;
    if (this.#outcome && outcome.exitCode) this.#dismissAllAfter(0);
    else this.changed(this.#view);
  }

  /** Ends this host's part. */
  #conclude(outcome: Outcome): void {
    if (this.#outcome) return;
    this.#outcome = outcome;
    clearTimeout(this.#wait?.timer);
    this.#crew.cancelStarts();
    this.#publish();
    if (outcome.exitCode) this.#dismissAllAfter(GRACE_MS);
    else {
      for (const worker of this.#crew.workers) {
        if (this.#isMember(worker)) worker.channel.send({ type: "over", outcome });
        else worker.dismiss();
      }
      if (outcome.failure) this.#dismissAllAfter(this.#joined?.limits.timeoutMs ?? GRACE_MS);
    }
    if (this.#crew.empty) this.#done.resolve();
  }

  #dismissAllAfter(delayMs: number): void {
    setTimeout(() => {
      for (const worker of this.#crew.workers) worker.dismiss();
    }, delayMs);
  }
}
