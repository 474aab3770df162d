// Runs the named operations of one set of ranks, in cycles: wait for more, agree, exchange.
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { formatPes, show } from "../../base/format.ts";
import { setHierarchy } from "../../collectives/hierarchy.ts";
import type { Team } from "../../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../../messages/active-message.ts";
import { contextOf } from "../../runtime/team-context.ts";
import { departures } from "../../training/departures.ts";
import type { HorovodSettings } from "../config/settings.ts";
import type { OptimizerStates } from "../optimizer-states.ts";
import type { Counters } from "../stats.ts";
import type { Timeline } from "../timeline.ts";
import { Exchange } from "./exchange.ts";
import { failureOn, isMismatch, shareFailure } from "./failure.ts";
import { type Name, Names } from "./names.ts";
import { Negotiation, type Round, type Standing } from "./negotiation.ts";
import { Schedule } from "./schedule.ts";
import { StallCheck } from "./stall.ts";
import { SteadySteps } from "./steady.ts";
import { type Kind, Task } from "./task.ts";
import { dataParallelError } from "./verdict.ts";

/** When a commit that waits first asks who is in `join`. The delay doubles, as every rank asks every other. */
const [FIRST_JOIN_CHECK_MS, LAST_JOIN_CHECK_MS] = [200, 10_000];

/** What all the engines of a process share, whatever their world. */
export interface EngineContext {
  readonly settings: HorovodSettings;
  readonly counters: Counters;
  readonly timeline: Timeline;
  readonly optimizerStates: OptimizerStates;
}

export interface Operation<A, B> {
  readonly kind: Kind;
  /** Whether it ends the cycle as soon as the caller awaits, as the last of a steady step does. */
  readonly urgent: boolean;
  /** Fills in the task, and returns the result of an operation in place. What it throws, all ranks reject with. */
  prepare(task: Task, first: A, second: B, engine: Engine): unknown;
}

/**
 * A rank enters a round only while it waits for something. Nothing can be ready without it, so the others lose nothing
 * by waiting for it there, and an idle engine has no timer and no collective outstanding.
 */
export class Engine {
  /** Nothing else may use it: the engine's collectives come at times that the program cannot know. */
  readonly team: Team;
  readonly settings: HorovodSettings;
  readonly optimizerStates: OptimizerStates;
  /** Names its process set, and goes before its tensors' names on the timeline and in commits. */
  readonly label: string;
  /** How many joins have ended. */
  joins = 0;
  readonly #timeline: Timeline;
  readonly #names = new Names();
  readonly #standing: Standing = { names: this.#names, joined: undefined, stopping: false };
  readonly #negotiation: Negotiation;
  readonly #exchange: Exchange;
  readonly #stalls: StallCheck;
  readonly #schedule = new Schedule(() => this.#cycle());
  readonly #steady = new SteadySteps();
  readonly #giveUp: ActiveMessage<[ErrorKind, string, readonly number[]], void>;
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
    this.#negotiation = new Negotiation(team, this.#standing, settings.shared.cacheCapacity, counters);
    this.#exchange = new Exchange(team, settings, counters, (name) => optimizerStates.countExchange(label + name));
    this.#giveUp = activeMessage(team, "horovod.giveUp", (kind: ErrorKind, message: string, pes: readonly number[]) =>
      this.#windDown(new DistributedError(kind, message, { pes })),
    );
    this.#stalls = new StallCheck(team, this.#standing, settings.stall, (error) => this.#failOnAll(error));
    departures.ownTeams.add(contextOf(team));
    departures.listeners.add(this.#releaseOthers);
  }

  /** `first` and `second` go to the operation's `prepare`. */
  submit<R, A, B>({ kind, urgent, prepare }: Operation<A, B>, name: string, first: A, second: B): Promise<R> {
    let task: Task;
    try {
      task = new Task(kind, this.#freeName(kind, name));
    } catch (error) {
      return Promise.reject(error);
    }
    try {
      task.result = prepare(task, first, second, this);
    } catch (error) {
      if (!(error instanceof DistributedError)) {
        this.#names.forgetIfUnused(task.entry);
        return Promise.reject(error);
      }
      task.problem = { kind: error.kind, message: error.message };
    }
    this.#names.add(task);
    this.#stalls.watch();
    this.#schedule.cycleBy(
      this.#steady.completes(task.entry) || urgent ? 0 : task.submittedAt + this.settings.cycleTimeMs,
    );
    return task.promise();
  }

  #freeName(kind: Kind, name: string): Name {
    if (typeof name !== "string" || name === "") {
      throw new DistributedError("tensor", `${kind} takes a name to match it by, not ${show(name)}`);
    }
    this.checkOpen(name);
    const entry = this.#names.entry(name);
    if (!entry.task) return entry;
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
    this.#standing.joined = { after: this.#operations, at: performance.now() };
    this.#join = Promise.withResolvers();
    this.#schedule.cycleBy(0);
    return this.#join.promise;
  }

  /**
   * Awaits a commit, which needs every rank. One that is in `join` waits for this rank and so will never come: its
   * join then rejects, with all pending and later operations.
   */
  async awaitCommit<T>(commit: Promise<T>): Promise<T> {
    let [waiting, before] = [true, [] as number[]];
    const checkIn = (delay: number) => setTimeout(check, delay, Math.min(2 * delay, LAST_JOIN_CHECK_MS)).unref();
    const check = async (nextDelay: number): Promise<void> => {
      const joined = this.#standing.joined ? [] : await this.#stalls.joinedPes();
      // Only a second sighting counts, as a rank may not have noticed yet that a join has ended.
      const stuck = joined.filter((pe) => before.includes(pe));
      before = joined;
      if (!waiting) return;
      if (stuck.length === 0) timer = checkIn(nextDelay);
      else {
        const what = `rank ${this.team.pe} called commit() while ${formatPes(stuck, "rank")} was in join()`;
        this.#failOnAll(
          dataParallelError("parallelism", `${what}. Commit before any joins, or after the join.`, stuck),
        );
      }
    };
    let timer = checkIn(FIRST_JOIN_CHECK_MS);
    try {
      return await commit;
    } finally {
      waiting = false;
      clearTimeout(timer);
    }
  }

  /** Collective. Finishes what can still be matched, rejects the rest, and frees the team. */
  stop(): Promise<void> {
    this.#standing.stopping = true;
    this.#schedule.cycleBy(0);
    return this.#ended.promise;
  }

  /** Ends at once, waiting for no rank. All pending and later calls reject with `error`. */
  abandon(error: unknown): void {
    this.#rejectAll(error);
    this.#names.remove(this.#names.pending);
    this.#end();
  }

  /** Throws unless this rank may submit. */
  checkOpen(name: string): void {
    if (this.#failure) throw this.#failure.error;
    if (this.#standing.stopping) {
      throw new DistributedError("runtime", `${show(name)} came after shutdown(), or after its process set was freed`);
    }
    if (this.#standing.joined) {
      throw dataParallelError("parallelism", `${show(name)} came before this rank's join() had resolved`, []);
    }
  }

  async #cycle(): Promise<void> {
    let fruitful = false;
    this.#steady.endCycle();
    try {
      const start = performance.now();
      const round = await this.#negotiation.round();
      this.#operations += round.ready.length;
      await this.#exchange.run(round.ready, this.#timeline.cycle(this.label, start, round.ready));
      this.#settle(round);
      fruitful = round.ready.length + round.refused.length > 0;
      if (round.finished) {
        await this.team.free();
        this.#end();
      }
    } catch (error) {
      await this.#fail(error);
    }
    const { joined, stopping } = this.#standing;
    this.#schedule.finishCycle(fruitful, this.#names.pending.length > 0 || joined !== undefined || stopping);
  }

  async #fail(error: unknown): Promise<void> {
    // The other ranks learn of a lost peer by themselves, but not of what went wrong here alone.
    if (this.#schedule.ended || (error instanceof DistributedError && error.requiresReinit)) return this.abandon(error);
    // At once, since the others may not come to another round for a long time.
    if (!isMismatch(error)) this.#rejectAll(failureOn(this.team, this.team.pe, error));
    this.abandon(await shareFailure(this.team, error));
  }

  /** A round tells those who wait for this rank that it has left their step. With nobody waiting it would never end. */
  readonly #releaseOthers = async (): Promise<void> => {
    if (this.#schedule.idle && (await this.#stalls.anyoneWaits()) && departures.underWay) this.#schedule.cycleBy(0);
  };

  #settle({ ready, refused, join }: Round): void {
    for (const task of ready) task.settle();
    const rejected = refused.flatMap(([name, error]) => {
      const task = this.#names.taskOf(name);
      task?.reject(error);
      return task ?? [];
    });
    this.#names.remove(ready.concat(rejected));
    if (join !== undefined) {
      if (typeof join === "number") this.#join?.resolve(join);
      else this.#join?.reject(join);
      this.#standing.joined = undefined;
      // The ranks that joined early missed some of the calls that this counts.
      this.#unnamed = 0;
      this.joins++;
      this.optimizerStates.joinEnded(this.label);
    }
  }

  #failOnAll(error: DistributedError): void {
    if (!contextOf(this.team).ended) this.#giveUp.sendAll(error.kind, error.message, error.pes);
    this.#windDown(error);
  }

  /** Fails like `abandon`, but sees the outstanding round through, so that the world can still shut down. */
  #windDown(error: DistributedError): void {
    if (this.#failure) return;
    this.#rejectAll(error);
    for (const task of this.#names.pending) {
      // This rank's vote for it may be out already, but the tensors are the program's again.
      if (!task.agreed) for (const part of task.parts) part.data = part.data.slice();
    }
    this.#standing.joined = undefined;
    this.stop();
  }

  #rejectAll(error: unknown): void {
    this.#failure ??= { error };
    this.#stalls.stop();
    for (const task of this.#names.pending) task.reject(error);
    this.#join?.reject(error);
  }

  #end(): void {
    this.#schedule.end();
    this.#stalls.stop();
    departures.listeners.delete(this.#releaseOthers);
    this.#ended.resolve();
  }
}
