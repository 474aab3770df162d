import type { ToLauncher, ToWorker } from "../bootstrap/protocol.ts";
import type { Limits } from "./limits.ts";
import type { GenerationStatus, View, WorkerRecord } from "./membership.ts";
import type { PeProcess } from "./pe-process.ts";

/** The launcher's side of the protocol with one process: its record, and what it has been told. */
export class Worker {
  readonly record: WorkerRecord;
  /** Goes before each line of its output. */
  tag = "";
  /** It was ended on purpose, so its exit is no loss. */
  dismissed = false;
  /** Its failure in full, where that is known better than from its exit status. */
  failure: string | undefined;
  #label: string;
  #told = { fences: 0, broken: false, newcomers: false };
  #wasSuspended = false;

  /** `number` counts the processes that the launcher has started. In a fixed job it is the PE's. */
  constructor(
    readonly number: number,
    readonly process: PeProcess,
    private readonly tagged: boolean,
  ) {
    this.#label = `PE ${number}`;
    if (tagged) this.tag = `[${number}] `;
    this.record = {
      name: `${number}`,
      phase: "starting",
      generation: 0,
      training: false,
      highestCommit: 0,
      contributions: [],
    };
  }

  /** Renames it as a worker of an elastic job. */
  makeElastic(host: string): void {
    this.#label = `worker ${this.number}`;
    if (this.tagged) this.tag = `[${this.#label}] `;
    this.record.name = `${host}/${this.number}`;
  }

  /** Once it has exited: who it was and how it ended. */
  get exitReport(): string {
    return this.failure ?? `${this.#label} ${this.process.exitCause}`;
  }

  /** The number of the fence in which it waits, if it does. */
  get pendingFence(): number | undefined {
    return this.record.contributions.length > this.#told.fences ? this.#told.fences : undefined;
  }

  send(message: ToWorker): void {
    this.process.send(JSON.stringify(message));
  }

  /** Brings the record up to date with one of the worker's messages. */
  hear(message: ToLauncher): void {
    const { record } = this;
    if (message.type === "arrived" || message.type === "waiting") {
      Object.assign(record, { phase: message.type, fault: message.fault });
    } else if (message.type === "fence" && message.generation === record.generation) {
      record.contributions.push(message.contribution);
      // A fixed job's PE gets no assignment, so its first fence shows that it has joined.
      if (record.phase === "starting") record.phase = "working";
    } else if (message.type === "training") record.training = true;
    else if (message.type === "finished") record.phase = "finished";
  }

  /** Ends the worker's fence if every member has entered it. */
  completeFence({ job }: View, { ranks, members, completeFences }: GenerationStatus): void {
    const fence = this.pendingFence;
    const isMember = ranks.has(this.record.name) && this.record.generation === job.generation;
    if (!isMember || fence === undefined || fence >= completeFences) return;
    this.#told.fences++;
    this.send({ type: "fenced", contributions: members.map(({ contributions }) => contributions[fence]) });
  }

  /** Tells an elastic job's worker what the view means for it, and returns whether that changed its record. */
  inform({ job }: View, status: GenerationStatus, { healthCheckMs, timeoutMs, maxWorkers }: Limits): boolean {
    const { record } = this;
    const { generation, members } = job;
    const pe = status.ranks.get(record.name);
    const enters = pe !== undefined && generation > record.generation;
    if (enters) {
      Object.assign(record, { phase: "working", generation, contributions: [], fault: undefined });
      this.#label = `worker ${this.number} (rank ${pe})`;
      this.#told = { fences: 0, broken: false, newcomers: false };
      const committed = job.highestCommit > 0;
      this.send({ type: "assignment", generation, pe, members, committed, healthCheckMs, timeoutMs });
    } else if (record.phase === "arrived" && job.training && !job.outcome) {
      record.phase = "starting";
      this.send({ type: "late" });
      return true;
    }
    if (record.phase !== "working" && record.phase !== "finished") return false;
    const told = this.#told;
    const isMember = pe !== undefined && generation === record.generation;
    const broken = isMember ? status.failure : { reason: "the job went on without this host", pes: [] };
    if (broken && !told.broken) this.send({ type: "broken", ...broken });
    told.broken ||= broken !== undefined;
    const waiting = members.length < maxWorkers && status.hasNewcomers;
    if (waiting !== told.newcomers) this.send({ type: "newcomers", waiting });
    told.newcomers = waiting;
    return enters;
  }

  /** Kills it if two calls in a row find it suspended. Its peers would take it for a slow one, and wait for ever. */
  checkHealth(): void {
    const { suspended } = this.process;
    if (suspended && this.#wasSuspended) this.kill("stayed suspended");
    this.#wasSuspended = suspended;
  }

  /** `offence` completes "PE 3 ...". */
  kill(offence: string): void {
    this.failure ??= `${this.#label} ${offence}, and was killed`;
    this.process.signal("SIGKILL");
  }

  dismiss(signal: "SIGKILL" | "SIGTERM"): void {
    this.dismissed = true;
    this.process.stop(signal);
  }
}
