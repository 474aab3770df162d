// A worker's side of its connection to the supervisor.

import { DistributedError } from "../../base/errors.ts";
import type { Bootstrap, Occasion } from "../bootstrap.ts";
import { Channel, socketOf } from "../channel.ts";
import { complain, exitOnUncaughtError, failureStatus } from "../exit.ts";
import { launcherFd, outwaitPeersAtExit } from "../parent.ts";
import type { Assignment, Outcome, SupervisionOptions, ToSupervisor, ToWorker } from "./protocol.ts";

/** One generation as a member sees it, and the bootstrap of its world. */
export class Generation implements Bootstrap {
  readonly pe: number;
  readonly size: number;
  /** Whether workers are waiting to enter at the next commit. */
  newcomers = false;
  readonly #ended = new AbortController();
  readonly #answers: string[][] = [];

  constructor(
    private readonly link: SupervisorLink,
    readonly assignment: Assignment,
  ) {
    this.pe = assignment.pe;
    this.size = assignment.members.length;
  }

  /** Aborts once the generation cannot go on. */
  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  end(reason: DistributedError): void {
    this.#ended.abort(reason);
    this.link.wake();
  }

  deliver(cards: string[]): void {
    this.#answers.push(cards);
  }

  /** Gives the generation up if a member's host never answers, so that the supervisors start to time that host. */
  async allgather(card: Uint8Array): Promise<Uint8Array[]> {
    const { timeoutMs } = this.assignment;
    const message = `the workers did not all meet within ${timeoutMs / 1000} s (state_broadcast_timeout)`;
    const timer = setTimeout(() => this.end(new DistributedError("recovery", message)), timeoutMs);
    try {
      return await this.#exchange(card);
    } finally {
      clearTimeout(timer);
    }
  }

  /** A shutdown has no limit, as a peer may be saving the model. */
  async barrier(occasion: Occasion): Promise<void> {
    await (occasion === "shutdown" ? this.#exchange(new Uint8Array()) : this.allgather(new Uint8Array()));
  }

  async #exchange(card: Uint8Array): Promise<Uint8Array[]> {
    this.signal.throwIfAborted();
    this.link.send({ type: "card", generation: this.assignment.generation, card: card.toBase64() });
    await this.link.until(() => this.#answers.length > 0 || this.signal.aborted);
    const cards = this.#answers.shift();
    if (!cards) throw this.signal.reason;
    return cards.map((text) => Uint8Array.fromBase64(text));
  }

  /** The supervisor goes by the exit status. */
  async close(): Promise<void> {}

  abort(reason: string, exitCode: number): never {
    const outcome = { failure: `rank ${this.pe} aborted the job: ${reason}`, exitCode: failureStatus(exitCode) };
    this.link.send({ type: "failed", outcome });
    if (this.link.outcome) complain(outcome.failure);
    process.exit(outcome.exitCode);
  }
}

export class SupervisorLink {
  /** Set once the job is over. */
  outcome: Outcome | undefined;
  readonly #channel = new Channel<ToWorker, ToSupervisor>(socketOf(launcherFd("supervisor")));
  readonly #waiters = new Set<() => void>();
  #generation: Generation | undefined;
  #answered = false;
  #leaseUntil = Infinity;

  constructor() {
    exitOnUncaughtError();
    outwaitPeersAtExit(() => !this.outcome);
    this.#channel.socket.unref();
    this.#channel.intercept = (message) => {
      this.#hear(message);
      this.wake();
      return true;
    };
    this.#channel.closed.then(() => {
      complain("this worker lost its supervisor");
      process.exit(1);
    });
  }

  /** Whether the other hosts must still count this one as part of the job. */
  get leased(): boolean {
    return Date.now() < this.#leaseUntil;
  }

  send(message: ToSupervisor): void {
    this.#channel.send(message);
  }

  /** Resolves to the worker's first generation, or to undefined if training has begun without it. */
  arrive(options: SupervisionOptions, fault?: string): Promise<Generation | undefined> {
    return this.#ask({ type: "arrived", pid: process.pid, options, fault });
  }

  /** Resolves to the next generation, or to undefined if training has ended. */
  next(fault?: string): Promise<Generation | undefined> {
    return this.#ask({ type: "waiting", fault });
  }

  /** Keeps the process alive until `condition` holds. It is tested after each of the supervisor's messages. */
  async until(condition: () => boolean): Promise<void> {
    while (!condition()) {
      this.#channel.socket.ref();
      await new Promise<void>((resolve) => this.#waiters.add(resolve));
    }
  }

  wake(): void {
    for (const waiter of this.#waiters) waiter();
    this.#waiters.clear();
    this.#channel.socket.unref();
  }

  async #ask(message: ToSupervisor): Promise<Generation | undefined> {
    this.#generation = undefined;
    this.#answered = false;
    if (!this.outcome) this.send(message);
    await this.until(() => this.#answered || this.outcome !== undefined);
    if (this.outcome?.failure) throw jobFailure(this.outcome.failure);
    return this.#generation;
  }

  #hear(message: ToWorker): void {
    const generation = this.#generation;
    this.#answered ||= message.type === "assignment" || message.type === "late";
    if (message.type === "assignment") this.#generation = new Generation(this, message);
    else if (message.type === "cards") generation?.deliver(message.cards);
    else if (message.type === "broken") generation?.end(new DistributedError("network", message.reason, message));
    else if (message.type === "newcomers" && generation) generation.newcomers = message.waiting;
    else if (message.type === "lease") this.#leaseUntil = message.until;
    else if (message.type === "over") {
      this.outcome = message.outcome;
      if (message.outcome.failure) generation?.end(jobFailure(message.outcome.failure));
    }
  }
}

/** Not a recoverable kind, as nothing will mend it. */
function jobFailure(failure: string): DistributedError {
  return new DistributedError("processGroup", `elastic training has failed: ${failure}`);
}
