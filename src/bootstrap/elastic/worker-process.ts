import { readFileSync } from "node:fs";
import { Channel, socketOf } from "../channel.ts";
import type { PeProcess } from "../pe-process.ts";
import { breach, cardsOf, newcomers, type View, type WorkerRecord } from "./job.ts";
import type { Limits, ToSupervisor, ToWorker } from "./protocol.ts";

/** A supervisor's side of one worker: its process, its record, and what it has been told. */
export class WorkerProcess {
  readonly number: number;
  readonly process: PeProcess;
  readonly channel: Channel<ToSupervisor, ToWorker>;
  readonly record: WorkerRecord;
  /** It was ended on purpose, so its exit is no loss. */
  dismissed = false;
  /** Why the supervisor killed it. */
  verdict: string | undefined;
  #pe: number | undefined;
  #pid: number | undefined;
  #told = { rounds: 0, broken: false, newcomers: false };
  #wasStopped = false;

  constructor(host: string, number: number, process: PeProcess) {
    this.number = number;
    this.process = process;
    this.channel = new Channel(socketOf(process.socket("supervisor")));
    const name = `${host}/${number}`;
    this.record = { name, phase: "starting", generation: 0, training: false, highestCommit: 0, cards: [] };
  }

  get label(): string {
    return `worker ${this.number}${this.#pe === undefined ? "" : ` (rank ${this.#pe})`}`;
  }

  hear(message: ToSupervisor): void {
    const { record } = this;
    if (message.type === "arrived") this.#pid = message.pid;
    if (message.type === "arrived" || message.type === "waiting") {
      Object.assign(record, { phase: message.type, fault: message.fault });
    } else if (message.type === "card" && message.generation === record.generation) record.cards.push(message.card);
    else if (message.type === "training") record.training = true;
    else if (message.type === "finished") record.phase = "finished";
  }

  /** Tells the worker what the view means for it, and returns whether that changed its record. */
  inform(view: View, limits: Limits): boolean {
    const { record, channel } = this;
    const { generation, members, highestCommit, training, outcome } = view.job;
    const pe = members.indexOf(record.name);
    const enters = pe >= 0 && generation > record.generation;
    if (enters) {
      Object.assign(record, { phase: "working", generation, cards: [], fault: undefined });
      this.#pe = pe;
      this.#told = { rounds: 0, broken: false, newcomers: false };
      const { healthCheckMs, timeoutMs } = limits;
      const committed = highestCommit > 0;
      channel.send({ type: "assignment", generation, pe, members, committed, healthCheckMs, timeoutMs });
    } else if (record.phase === "arrived" && training && !outcome) {
      record.phase = "starting";
      channel.send({ type: "late" });
      return true;
    }
    if (record.phase === "working" || record.phase === "finished") {
      this.#informMember(view, pe >= 0 && generation === record.generation, limits);
    }
    return enters;
  }

  /** Whether it has been found suspended twice running. The runtime takes such a process for a slow one. */
  staysStopped(): boolean {
    const before = this.#wasStopped;
    try {
      this.#wasStopped = /^State:\s+T/m.test(readFileSync(`/proc/${this.#pid}/status`, "utf8"));
    } catch {
      // It has just exited, or has not yet arrived.
      this.#wasStopped = false;
    }
    return before && this.#wasStopped;
  }

  kill(verdict: string): void {
    this.verdict ??= verdict;
    this.process.signal("SIGKILL");
  }

  dismiss(): void {
    this.dismissed = true;
    this.process.signal("SIGKILL");
  }

  #informMember(view: View, current: boolean, limits: Limits): void {
    const told = this.#told;
    const cards = current && this.record.cards.length > told.rounds ? cardsOf(view, told.rounds) : undefined;
    if (cards) {
      told.rounds++;
      this.channel.send({ type: "cards", cards });
    }
    const broken = current ? breach(view) : { reason: "the job went on without this host", pes: [] };
    if (broken && !told.broken) this.channel.send({ type: "broken", ...broken });
    told.broken ||= broken !== undefined;
    const waiting = view.job.members.length < limits.maxWorkers && newcomers(view).length > 0;
    if (waiting !== told.newcomers) this.channel.send({ type: "newcomers", waiting });
    told.newcomers = waiting;
  }
}
