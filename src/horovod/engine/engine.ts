// Horovod's background loop for one set of ranks. Each cycle collects submissions, negotiates which of them all ranks
// have, and exchanges their data.
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { setHierarchy } from "../../collectives/hierarchy.ts";
import type { Team } from "../../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../../messages/active-message.ts";
import { contextOf } from "../../runtime/team-context.ts";
import { departures } from "../../training/departures.ts";
import type { HorovodSettings } from "../config/settings.ts";
import type { OptimizerStates } from "../optimizer-states.ts";
import type { Counters } from "../stats.ts";
import type { Timeline } from "../timeline.ts";
import { dataParallelError, type Failure } from "./coordinator.ts";
import { TensorExchange } from "./exchange.ts";
import { failureOn, isMismatch, shareFailure } from "./failure.ts";
import { Negotiation, type RankState, type Round } from "./negotiation.ts";
import type { Kind } from "./request.ts";
import { Schedule } from "./schedule.ts";
import { StallInspector } from "./stall-inspector.ts";
import { SteadySteps } from "./steady-steps.ts";
import { Submission, type TableEntry, TensorTable } from "./tensor-table.ts";

/** What all the engines of a process share, whatever their world. */
export interface EngineContext {
  readonly settings: HorovodSettings;
  readonly counters: Counters;
  readonly timeline: Timeline;
  readonly optimizerStates: OptimizerStates;
}

export interface OperationSpec<A, B> {
  readonly kind: Kind;
  /** Whether the cycle ends as soon as the caller awaits, without waiting out the cycle time. */
  readonly urgent: boolean;
  /** Fills in the submission, and returns the result if it is known already. All ranks reject with what it throws. */
  prepare(submission: Submission, first: A, second: B, engine: Engine): unknown;
}

/**
 * A rank enters a round of negotiation only while it has something pending. No operation can be ready without that
 * rank, so the others lose nothing by waiting for it, and an idle engine has no collective outstanding.
 */
export class Engine {
  /** Nothing else may use this team: the engine's collectives come at times that the program cannot know. */
  readonly team: Team;
  readonly settings: HorovodSettings;
  readonly optimizerStates: OptimizerStates;
  /** The name of its process set, which prefixes its tensors' names on the timeline and in commits. */
  readonly label: string;
  /** How many joins have ended. */
  joins = 0;
  readonly #timeline: Timeline;
  readonly #table = new TensorTable();
  readonly #state: RankState = { table: this.#table, joined: undefined, stopping: false };
  readonly #negotiation: Negotiation;
  readonly #exchange: TensorExchange;
  readonly #stalls: StallInspector;
  readonly #schedule = new Schedule(() => this.#cycle());
  readonly #steady = new SteadySteps();
  readonly #announceFailure: ActiveMessage<Failure, void>;
  readonly #ended = Promise.withResolvers<void>();
  #join: PromiseWithResolvers<number> | undefined;
  #failure: { error: unknown } | undefined;
  #operations = 0;
  #unnamed = 0;

  constructor(team: Team, { settings, counters, timeline, optimizerStates }: EngineContext, label = "") {
    this.team = team;
    this.settings = settings;
    this.#timeline = timeline;
    this.optimizerStates = optimizerStates;
    this.label = label;
    setHierarchy(contextOf(team), settings.shared.hierarchy);
    this.#negotiation = new Negotiation(team, this.#state, settings.shared.cacheCapacity, counters);
    this.#exchange = new TensorExchange(team, settings, counters, (name) =>
      optimizerStates.countExchange(label + name),
    );
    this.#announceFailure = activeMessage(team, "horovod.failure", (...failure) => this.#adopt(failure));
    this.#stalls = new StallInspector(team, this.#state, settings.stall, (error) => this.#failOnAll(error));
    departures.ownTeams.add(contextOf(team));
    departures.listeners.add(this.#releaseOthers);
  }

  /** `first` and `second` go to the operation's `prepare`. */
  submit<R, A, B>({ kind, urgent, prepare }: OperationSpec<A, B>, name: string, first: A, second: B): Promise<R> {
    let submission: Submission;
    try {
      submission = new Submission(kind, this.#freeName(kind, name));
    } catch (error) {
      return Promise.reject(error);
    }
    try {
      submission.result = prepare(submission, first, second, this);
    } catch (error) {
      if (!(error instanceof DistributedError)) {
        this.#table.forgetIfUnused(submission.entry);
        return Promise.reject(error);
      }
      submission.problem = { kind: error.kind, message: error.message };
    }
    this.#table.add(submission);
    this.#schedule.cycleBy(
      this.#steady.completes(submission.entry) || urgent ? 0 : submission.submittedAt + this.settings.cycleTimeMs,
    );
    return submission.promise();
  }

  #freeName(kind: Kind, name: string): TableEntry {
    if (typeof name !== "string" || name === "") {
      throw new DistributedError("tensor", `${kind} takes a name to match it by, not ${show(name)}`);
    }
    this.checkOpen(name);
    const entry = this.#table.entry(name);
    if (!entry.submission) return entry;
    const advice = "Await it before reusing its name.";
    throw new DistributedError("tensor", `${show(name)} is still pending on this rank. ${advice}`);
  }

  /** A name for an operation that matches by the order of calls. */
  nextName(prefix: string): string {
    contextOf(this.team).refuseInCallback("a Horovod operation that has no name");
    return `${prefix} ${this.#unnamed++}`;
  }

  async join(): Promise<number> {
    contextOf(this.team).refuseInCallback("join");
    this.checkOpen("join");
    this.#state.joined = { after: this.#operations, at: performance.now() };
    this.#join = Promise.withResolvers();
    this.#schedule.cycleBy(0);
    return this.#join.promise;
  }

  /** Awaits a commit. If a rank is in `join`, and so will never commit, that join and all operations reject. */
  async awaitCommit<T>(commit: Promise<T>): Promise<T> {
    using _ = { [Symbol.dispose]: this.#stalls.watchCommit() };
    return await commit;
  }

  /** Collective. Finishes what can still be matched, rejects the rest, and frees the team. */
  stop(): Promise<void> {
    this.#state.stopping = true;
    this.#schedule.cycleBy(0);
    return this.#ended.promise;
  }

  /** Ends at once, waiting for no rank. All pending and later calls reject with `error`. */
  abandon(error: unknown): void {
    this.#rejectAll(error);
    this.#table.remove(this.#table.pending);
    this.#end();
  }

  /** Throws unless this rank may submit. */
  checkOpen(name: string): void {
    if (this.#failure) throw this.#failure.error;
    if (this.#state.stopping) {
      throw new DistributedError("runtime", `${show(name)} came after shutdown(), or after its process set was freed`);
    }
    if (this.#state.joined) {
      throw dataParallelError("parallelism", `${show(name)} came before this rank's join() had resolved`, []);
    }
  }

  async #cycle(): Promise<void> {
    let progressed = false;
    this.#steady.endCycle();
    try {
      const start = performance.now();
      const round = await this.#negotiation.round();
      if (round.failure) this.#adopt(round.failure);
      this.#operations += round.ready.length;
      await this.#exchange.run(round.ready, this.#timeline.cycle(this.label, start, round.ready));
      this.#settle(round);
      progressed = round.ready.length + round.refused.length > 0;
      if (round.finished) {
        await this.team.free();
        this.#end();
      }
    } catch (error) {
      await this.#fail(error);
    }
    const { joined, stopping } = this.#state;
    this.#schedule.finishCycle(progressed, this.#table.pending.length > 0 || joined !== undefined || stopping);
  }

  async #fail(error: unknown): Promise<void> {
    // The other ranks learn of a lost peer by themselves, but not of what went wrong here alone.
    if (this.#schedule.ended || (error instanceof DistributedError && error.requiresReinit)) return this.abandon(error);
    // This rank's operations reject at once, as the others may not reach another round for a long time.
    if (!isMismatch(error)) this.#rejectAll(failureOn(this.team, this.team.pe, error));
    this.abandon(await shareFailure(this.team, error));
  }

  /** Starts a round to tell waiting ranks that this one has left their step. If none waits, the round would hang. */
  readonly #releaseOthers = async (): Promise<void> => {
    if (this.#schedule.idle && (await this.#stalls.anyoneWaits()) && departures.underWay) this.#schedule.cycleBy(0);
  };

  #settle({ ready, refused, join }: Round): void {
    for (const submission of ready) submission.settle();
    const rejected = refused.flatMap(([name, error]) => {
      const submission = this.#table.submissionOf(name);
      submission?.reject(error);
      return submission ?? [];
    });
    this.#table.remove(ready.concat(rejected));
    if (join !== undefined) {
      if (typeof join === "number") this.#join?.resolve(join);
      else this.#join?.reject(join);
      this.#state.joined = undefined;
      // Ranks that joined early missed some unnamed calls, so all start counting again.
      this.#unnamed = 0;
      this.joins++;
      this.optimizerStates.joinEnded(this.label);
    }
  }

  #failOnAll(error: DistributedError): void {
    if (!contextOf(this.team).ended) this.#announceFailure.sendAll(error.kind, error.message, error.pes);
    this.#failAndDrain(error);
  }

  #adopt([kind, message, pes]: Failure): void {
    this.#failAndDrain(new DistributedError(kind, message, { pes }));
  }

  /** Fails like `abandon`, but finishes the outstanding round, so that the world can still shut down. */
  #failAndDrain(error: DistributedError): void {
    if (this.#failure) return;
    this.#rejectAll(error);
    for (const submission of this.#table.pending) {
      // The round may still agree on it, but the program has its tensors back, so the exchange gets copies.
      if (!submission.agreed) for (const tensor of submission.tensors) tensor.data = tensor.data.slice();
    }
    this.#state.joined = undefined;
    this.#state.failure = [error.kind, error.message, error.pes ?? []];
    this.stop();
  }

  #rejectAll(error: unknown): void {
    this.#failure ??= { error };
    this.#stalls.stop();
    for (const submission of this.#table.pending) submission.reject(error);
    this.#join?.reject(error);
  }

  #end(): void {
    this.#schedule.end();
    this.#stalls.stop();
    departures.listeners.delete(this.#releaseOthers);
    this.#ended.resolve();
  }
}
