// Passes between this host's workers and the registry: it publishes their records, tells them what each new view means
// for them, and proposes the job's next state. In a fixed job it only completes fences.
import type { Outcome, ToLauncher } from "../bootstrap/protocol.ts";
import type { Limits } from "./limits.ts";
import { decide, decideAtTimeout, isFirstProgress, newJob, statusOf, type View, withoutEvicted } from "./membership.ts";
import { LocalRegistry, type OpenRegistry, type Registry, type RegistryListener } from "./registry.ts";
import type { Worker } from "./worker.ts";
import type { WorkerPool } from "./worker-pool.ts";

interface CoordinatorEvents {
  /** The workers have been told of a new view, in which the job goes on. */
  updated(): void;
  /** The job has ended on every host, or this host has lost the registry. */
  ended(outcome: Outcome): void;
}

export class Coordinator implements RegistryListener {
  view: View = { job: newJob(), workers: new Map() };
  /** Set in an elastic job, once its first worker has brought the program's configuration. */
  limits: Limits | undefined;
  /** The outcome that this host has asked all hosts to end with. */
  proposed: Outcome | undefined;
  /** Whether any worker of this host has been in a generation of an elastic job. */
  tookPart = false;
  #registry: Registry | undefined;
  #retired = false;
  #highestCommit = 0;
  #leaseUntil: number | undefined;
  /** The time-out for the generation after `generation`. Each eviction starts it anew, so that replacements can come. */
  #wait: { generation: number; evictions: number; timer: Timer } | undefined;

  constructor(
    private readonly pool: WorkerPool,
    private readonly events: CoordinatorEvents,
  ) {}

  /** Whether any worker, on any host, has entered `elastic`. */
  get training(): boolean {
    return this.view.job.training || this.pool.workers.values().some(({ record }) => record.training);
  }

  /** Whether a worker of this host waits in `init` for its first generation. */
  get anyArrived(): boolean {
    return this.pool.workers.values().some(({ record }) => record.phase === "arrived");
  }

  isMember({ record }: Worker): boolean {
    return record.generation > 0 && this.view.job.members.includes(record.name);
  }

  /** Makes PEs 0 to `size` - 1 the members of generation 0. If one could not be started, no fence completes. */
  openFixed(size: number): void {
    const members = Array.from({ length: size }, (_, pe) => `${pe}`);
    this.#registry = new LocalRegistry(this, { ...newJob(), members });
  }

  openElastic(limits: Limits, openRegistry: OpenRegistry): void {
    void this.#registry?.close();
    this.#registry = openRegistry(limits, this.pool.host, this);
    this.view = { job: newJob(), workers: new Map() };
    this.limits = limits;
  }

  /** Ends this host's proposals. Fences still complete, so that its workers can shut down. */
  retire(): void {
    this.#retired = true;
    clearTimeout(this.#wait?.timer);
    this.publish();
  }

  async close(): Promise<void> {
    await this.#registry?.close();
  }

  hear(worker: Worker, message: ToLauncher): void {
    if (message.type === "whoIsAbsent") {
      worker.send({ type: "absent", pes: this.#absentees(worker.pendingFence) });
      return;
    }
    if (message.type === "progress") {
      this.#highestCommit = Math.max(this.#highestCommit, message.commits);
      if (!isFirstProgress(this.view.job, message.commits)) return;
    }
    if (message.type === "arrived" && this.#leaseUntil) worker.send({ type: "lease", until: this.#leaseUntil });
    this.publish();
  }

  publish(): void {
    // Workers may outlive an ended job's key, and their commits are not those of the next job with its name.
    const highestCommit = this.#retired ? 0 : this.#highestCommit;
    this.#registry?.publish([...this.pool.workers].map(({ record }) => ({ ...record, highestCommit })));
  }

  /** Ends an elastic job on every host. */
  propose(outcome: Outcome): void {
    this.proposed ??= outcome;
    this.changed(this.view);
  }

  changed(latest: View): void {
    // etcd forgets an ended job after a while, which may be before its workers have shut down.
    const view = withoutEvicted(this.view.job.outcome ? { ...latest, job: this.view.job } : latest);
    const [status, { limits, pool }] = [statusOf(view), this];
    this.view = view;
    for (const worker of pool.workers) {
      worker.completeFence(view, status);
      if (!limits) continue;
      const isNew = worker.record.generation === 0;
      if (view.job.evicted.includes(worker.record.name)) {
        worker.kill(`did not come to the next generation within ${limits.timeoutMs / 1000} s`);
      } else if (worker.inform(view, status, limits)) {
        if (isNew && worker.record.generation > 0) pool.resetBackoff();
        this.tookPart ||= worker.record.generation > 0;
        this.publish();
      }
    }
    if (view.job.outcome) this.events.ended(view.job.outcome);
    if (this.#retired) return;
    if (limits) {
      const next = this.proposed ? { ...view.job, outcome: this.proposed } : decide(view, limits);
      if (next) this.#registry?.propose(next);
      this.#timeTheWait(limits, view.job.members.length === 0 || status.failure !== undefined);
    }
    this.events.updated();
  }

  leased(until: number): void {
    this.#leaseUntil = until;
    for (const worker of this.pool.workers) worker.send({ type: "lease", until });
  }

  lost(failure: string): void {
    this.events.ended({ failure });
    // Workers that have finished training still need the registry to shut down together.
    for (const worker of this.pool.workers) worker.send({ type: "broken", reason: failure, pes: [] });
  }

  #absentees(fence: number | undefined): number[] {
    const { job, workers } = this.view;
    if (fence === undefined) return [];
    return [...job.members.keys()].filter((pe) => !workers.get(job.members[pe])?.contributions[fence]);
  }

  #timeTheWait(limits: Limits, needsGeneration: boolean): void {
    const { generation, members, evicted } = this.view.job;
    const evictions = evicted.length;
    const waiting = needsGeneration && (this.training || this.anyArrived);
    if (waiting && this.#wait?.generation === generation && this.#wait.evictions === evictions) return;
    clearTimeout(this.#wait?.timer);
    const timeoutMs = members.length === 0 && !this.training ? limits.startTimeoutMs : limits.timeoutMs;
    const timeOut = (): void => this.#timeOut({ ...limits, timeoutMs });
    this.#wait = waiting ? { generation, evictions, timer: setTimeout(timeOut, timeoutMs) } : undefined;
  }

  #timeOut(limits: Limits): void {
    const next = decideAtTimeout(this.view, limits);
    if (next.outcome) {
      this.propose(next.outcome);
      return;
    }
    const late = next.evicted.slice(this.view.job.evicted.length);
    // The eviction goes through the registry, as the host of a late worker may itself be what is stuck.
    this.#registry?.propose(next);
    const remote = late.filter((name) => !name.startsWith(this.pool.host)).join(", ");
    if (remote) this.pool.output.say(`dropping ${remote}, which held the job up for ${limits.timeoutMs / 1000} s`);
    this.#wait?.timer.refresh();
  }
}
