import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { Outstanding } from "../base/outstanding.ts";
import { currentCallback } from "./callback.ts";
import type { Runtime } from "./runtime.ts";

const FREED_TEAMS_KEPT = 64;

/** The property through which a team, or an object that stands for one, gives its context. */
export const CONTEXT: unique symbol = Symbol("phyllo.context");

export function contextOf(team: unknown): TeamContext {
  const context = (team as { [CONTEXT]?: TeamContext } | undefined)?.[CONTEXT];
  if (context) return context;
  const hint = team instanceof Promise ? " Did you forget an await?" : "";
  throw new DistributedError("topology", `expected a team, such as the one from init(), but got ${show(team)}.${hint}`);
}

/** What a barrier needs to know of the work that it waits for. */
export interface Tally {
  /** Messages that this PE has sent, and those that have finished here. The barrier waits for equal sums. */
  readonly sent: number;
  readonly done: number;
  inBarrier: boolean;
  /** Resolves when this PE's work so far has finished; undefined if it has. Call before each termination-detection round. */
  quiet(): Promise<void> | undefined;
  /** An error that must reject the barrier on every member. */
  takeFault(): DistributedError | undefined;
  /** What must wait until no message is under way anywhere. The barrier runs it then, and waits for what it starts. */
  whenQuiescent?: (() => void) | undefined;
}

/** Something that has staged or started operations on a team. */
export interface Flushable {
  /** Sends what is staged, and settles when all that was started so far has finished. */
  flush(): Promise<void> | undefined;
}

/** The message layer's part in a team's barriers. */
export interface BarrierHooks {
  entered(): void;
  roundBegins(): void;
  passed(): void;
  /** For stall reports: what `unfinished` counts. */
  describeUnfinished(): string;
}

const teamsByRuntime = new WeakMap<Runtime, Map<number, TeamContext>>();

/** The teams of a world that have not been freed, by id. */
export function teamsOf(runtime: Runtime): Map<number, TeamContext> {
  const known = teamsByRuntime.get(runtime);
  if (known) return known;
  const teams = new Map<number, TeamContext>();
  teamsByRuntime.set(runtime, teams);
  // Other hooks may use a team, and must find it ended.
  runtime.onEnd((reason) => teams.forEach((team) => void team.end(reason)), { first: true });
  runtime.tasks.onAbandoned = (pes, flush) => {
    for (const team of teams.values()) {
      if (pes.some((pe) => pe !== runtime.pe && team.teamPes.has(pe))) team.markDirty({ flush });
    }
  };
  return teams;
}

/** A team as the runtime's layers see it. */
export class TeamContext implements Tally {
  readonly pe: number;
  readonly size: number;
  /** Barriers passed. */
  epoch = 0;
  /** What `runtime.barriers` became at the latest of those barriers. */
  passedAt = 0;
  /** Whether this PE will pass no more barriers. */
  pastLastBarrier = false;
  sent = 0;
  done = 0;
  /** Handlers that have not settled here, and this PE's calls that have no reply yet. */
  unfinished = 0;
  fault: DistributedError | undefined;
  whenQuiescent: (() => void) | undefined;
  /** Set by the message layer once the team has messages. */
  barrierHooks: BarrierHooks | undefined;
  /** The object that the program knows the team by. */
  facade!: object;
  /** Why the team can no longer be used. */
  ended: DistributedError | undefined;
  #inBarrier = false;
  readonly #dirty = new Set<Flushable>();
  readonly #operations = new Outstanding();
  readonly #endHooks: ((reason: DistributedError) => void)[] = [];
  #teamPes: Map<number, number> | undefined;

  /** `id` is the same on all members, unique in the job, and below 2⁵³. The world's is 0. */
  constructor(
    readonly runtime: Runtime,
    readonly id: number,
    readonly name: string,
    readonly worldPes: readonly number[],
  ) {
    this.pe = worldPes.indexOf(runtime.pe);
    this.size = worldPes.length;
    teamsOf(runtime).set(id, this);
  }

  assertLive(): void {
    if (this.ended) throw this.ended;
  }

  /** `what` names the argument. */
  checkPe(pe: unknown, what = "PE"): number {
    if (Number.isInteger(pe) && (pe as number) >= 0 && (pe as number) < this.size) return pe as number;
    const range = this.size === 1 ? "only PE 0" : `PEs 0 to ${this.size - 1}`;
    throw new DistributedError("topology", `${what} ${show(pe)} is not in team "${this.name}", which has ${range}`);
  }

  /** By world PE. */
  get teamPes(): ReadonlyMap<number, number> {
    this.#teamPes ??= new Map(this.worldPes.map((member, pe) => [member, pe]));
    return this.#teamPes;
  }

  /** A world PE's number in this team, if it is a member. */
  teamPe(worldPe: number): number | undefined {
    return this.teamPes.get(worldPe);
  }

  /** Checks the target of a handle reference: a handle means nothing outside its team. */
  checkReceiver(worldPe: number): void {
    if (this.teamPe(worldPe) !== undefined) return;
    const message = `a handle on team "${this.name}" cannot travel to world PE ${worldPe}, which is not in that team`;
    throw new DistributedError("topology", message, { pes: [this.runtime.pe] });
  }

  enterCollective(name: string): void {
    if (this.ended) throw this.ended;
    this.refuseInCallback(name);
  }

  /** Collectives are matched by their order, which is the same on all members only outside callbacks. */
  refuseInCallback(name: string): void {
    const callback = currentCallback();
    if (callback === undefined) return;
    const message = `${callback} called ${name}, but it must not call a collective`;
    throw new DistributedError("parallelism", message, { pes: [this.runtime.pe] });
  }

  /** Makes the next flush, barrier or release of a handle call `flush` once. */
  markDirty(flushable: Flushable): void {
    this.#dirty.add(flushable);
  }

  /** Makes flushes, barriers and the release of handles wait for an operation. Its failure is its caller's to see. */
  track<T>(operation: Promise<T>): Promise<T> {
    const cohort = this.#operations.begin();
    return operation.finally(() => this.#operations.end(cohort));
  }

  /** Resolves when the one-sided operations started so far have finished; undefined if they have. */
  finishOperations(): Promise<unknown> | undefined {
    if (this.#dirty.size > 0) {
      const dirty = [...this.#dirty];
      this.#dirty.clear();
      for (const flushable of dirty) {
        const flushed = flushable.flush();
        if (flushed) this.track(flushed).catch((error) => this.runtime.fatal("a batched operation failed", error));
      }
    }
    return this.#operations.wait();
  }

  get inBarrier(): boolean {
    return this.#inBarrier;
  }

  set inBarrier(value: boolean) {
    this.#inBarrier = value;
    if (value) this.barrierHooks?.entered();
  }

  quiet(): Promise<void> | undefined {
    this.barrierHooks?.roundBegins();
    return this.unfinished + this.#dirty.size + this.#operations.count === 0 ? undefined : this.#becomeQuiet();
  }

  /** It waits only once: a handler that begins more work changes the counts, and so causes another round. */
  async #becomeQuiet(): Promise<void> {
    const describe = () => ({
      text: `a barrier on team "${this.name}" waits for ${this.barrierHooks?.describeUnfinished()}`,
      pes: [this.runtime.pe],
    });
    this.assertLive();
    if (this.unfinished > 0) await this.runtime.watchers.until(() => this.unfinished === 0 || undefined, describe);
    await this.finishOperations();
    this.assertLive();
  }

  takeFault(): DistributedError | undefined {
    const { fault } = this;
    this.fault = undefined;
    return fault;
  }

  /** Messages sent from here on wait at their targets until those have passed this barrier too. */
  passBarrier(): void {
    this.epoch++;
    this.passedAt = ++this.runtime.barriers;
    this.runtime.onBarrier?.();
    this.barrierHooks?.passed();
  }

  /** Call when a collective fails halfway. Another member may have passed it, and its messages must not wait for ever. */
  giveUpBarriers(): void {
    this.pastLastBarrier = true;
    this.runtime.onBarrier?.();
  }

  /** `hook` runs when the team is freed or its world ends; `runtime.ended` tells which. */
  onEnd(hook: (reason: DistributedError) => void): void {
    this.#endHooks.push(hook);
  }

  end(reason: DistributedError): void {
    if (this.ended) return;
    this.ended = reason;
    this.pastLastBarrier = true;
    const { freedTeams } = this.runtime;
    const { id, epoch, passedAt, teamPes } = this;
    teamsOf(this.runtime).delete(id);
    if (freedTeams.push({ id, epoch, passedAt, teamPes }) > FREED_TEAMS_KEPT) freedTeams.shift();
    for (const hook of this.#endHooks.splice(0)) hook(reason);
  }
}
