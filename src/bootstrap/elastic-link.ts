// What a worker of an elastic job adds to its link with the launcher: generations, the host's lease and the outcome.
import { DistributedError } from "../base/errors.ts";
import { complain, exitOnUncaughtError } from "./exit.ts";
import { LauncherLink } from "./launcher-link.ts";
import { becomeWorker } from "./parent.ts";
import type { Assignment, ElasticConfiguration, Outcome, ToLauncher, ToWorker } from "./protocol.ts";
import { CollectingStore, type Contribution, type Occasion, type Store } from "./store.ts";

/** One generation as a member sees it, and the store through which its world opens. */
export class Generation extends CollectingStore implements Store {
  /** Whether workers are waiting to enter at the next commit. */
  newcomers = false;
  readonly defaultTimeoutMs: number;
  readonly #ended = new AbortController();
  /** Aborts once the generation cannot go on. */
  readonly signal: AbortSignal = this.#ended.signal;

  constructor(
    private readonly link: ElasticLink,
    readonly assignment: Assignment,
  ) {
    super(assignment.pe, assignment.members.length);
    this.defaultTimeoutMs = assignment.timeoutMs;
  }

  end(reason: DistributedError): void {
    this.#ended.abort(reason);
    this.link.wake();
  }

  protected collect(own: Contribution): Promise<Contribution[]> {
    return this.link.fence(this.assignment.generation, own, this.signal);
  }

  /** Leaving the generation makes the launchers start to time the silent member's host. */
  timeOut(limitMs: number, occasion: Occasion): void {
    // A shutdown has no limit, as a peer may be saving the model.
    if (occasion === "shutdown") return;
    const message = `the workers did not all meet within ${limitMs / 1000} s (state_broadcast_timeout)`;
    this.end(new DistributedError("recovery", message));
  }

  abort(cause: string, exitCode: number): void {
    this.link.fail(`rank ${this.pe} ${cause}`, exitCode);
    // The launcher prints only the job's first outcome.
    if (this.link.outcome) complain(`rank ${this.pe} ${cause}`);
  }
}

export class ElasticLink extends LauncherLink {
  /** Set once the job is over. */
  outcome: Outcome | undefined;
  #generation: Generation | undefined;
  #late = false;
  #leaseUntil = Infinity;

  constructor() {
    super("this worker lost its supervisor");
    becomeWorker();
    exitOnUncaughtError();
    this.holdExitWhile(() => !this.outcome);
  }

  /** Whether the other hosts must still count this one as part of the job. */
  get leased(): boolean {
    return Date.now() < this.#leaseUntil;
  }

  /** Resolves to the worker's first generation, or to undefined if training has begun without it. */
  arrive(configuration: ElasticConfiguration, fault?: string): Promise<Generation | undefined> {
    return this.#ask({ type: "arrived", configuration, fault });
  }

  /** Resolves to the next generation, or to undefined if training has ended. */
  next(fault?: string): Promise<Generation | undefined> {
    return this.#ask({ type: "waiting", fault });
  }

  async #ask(message: ToLauncher): Promise<Generation | undefined> {
    this.#generation = undefined;
    this.#late = false;
    if (!this.outcome) this.send(message);
    await this.until(() => this.#generation || this.#late || this.outcome);
    if (this.outcome?.failure) throw jobFailure(this.outcome.failure);
    return this.#generation;
  }

  protected override hear(message: ToWorker): void {
    const generation = this.#generation;
    if (message.type === "assignment") this.#generation = new Generation(this, message);
    else if (message.type === "late") this.#late = true;
    else if (message.type === "broken") generation?.end(new DistributedError("network", message.reason, message));
    else if (message.type === "newcomers" && generation) generation.newcomers = message.waiting;
    else if (message.type === "lease") this.#leaseUntil = message.until;
    else if (message.type === "over") {
      this.outcome = message.outcome;
      if (message.outcome.failure) generation?.end(jobFailure(message.outcome.failure));
    } else super.hear(message);
  }
}

/** Its kind is not a recoverable one, so that no worker waits for another generation. */
function jobFailure(failure: string): DistributedError {
  return new DistributedError("processGroup", `elastic training has failed: ${failure}`);
}
