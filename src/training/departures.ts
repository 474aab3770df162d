// Deadlock detection for a worker that leaves a step coordinator's loop, which then waits for the others' next vote.
// If it left in mid-step, the others may be waiting for it in a collective or a `recv`. So it probes them at intervals,
// and they fail each wait that only the departed worker could have satisfied.
import { DistributedError } from "../base/errors.ts";
import type { Team } from "../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../messages/active-message.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import { contextOf, type TeamContext, teamsOf } from "../runtime/team-context.ts";
import { calledOn, HeldTeam } from "./held-team.ts";

const PROBE_MS = 100;
/** After this many probes in a row found every worker waiting, a wait that names no rank counts as deadlocked. */
const DEADLOCK_PROBES = 20;
/** After this many probes, the others are taken to wait for something that Phyllo cannot see. */
const PATIENCE_PROBES = 50;
/** After this many probes, a `recv` or a collective that began in an earlier step is failed too. */
const OVERDUE_PROBES = 100;

export const LEFT_ADVICE = "It threw, or broke out of the step coordinator's epoch in mid-step.";

/** Hooks for a layer that runs collectives of its own, as Horovod does, and so must release the others itself. */
export const departures = {
  /** Called at each probe. */
  listeners: new Set<() => void>(),
  /** The teams of those layers. */
  ownTeams: new WeakSet<TeamContext>(),
  /** How many loops this worker has left whose votes are outstanding. */
  count: 0,
  get underWay(): boolean {
    return this.count > 0;
  },
};

/** What a worker that has left sends to the others. */
interface Probe {
  rank: number;
  /** How many votes it has seen end. A worker that has seen more has gone on, and gives no answer. */
  finished: number;
  /** Whether to fail waits that name no rank too, such as `recvAny`. */
  deadlocked: boolean;
  /** Whether to fail waits for this worker that began before the step too. */
  overdue: boolean;
}

/** What a probed worker is doing. */
interface Answer {
  /** Whether it is at the vote, or in a wait that it began in this step. */
  waiting: boolean;
  /** By team, how many collectives it has called. Empty once it is at the vote. */
  called: Map<number, number>;
}

const votesByTeam = new WeakMap<TeamContext, Votes>();

/** The votes of all the coordinators of one team, as one worker sees them. */
export class Votes {
  /** How many epochs are running, one inside another. */
  depth = 0;
  readonly #context: TeamContext;
  readonly #probe: ActiveMessage<[Probe], Answer | undefined>;
  #finished = 0;
  /** More than one if this worker has gone on to another epoch while its last vote is outstanding. */
  #voting = 0;
  /** Waits that began before this step, such as a `recv` in the background, which a later message may still end. */
  #older: ReadonlySet<Wait> = new Set();
  /** By team, how many collectives were called before this step. The others may call those after the loop. */
  readonly #calledBefore = new WeakMap<TeamContext, number>();
  /** Waits that one probe has found. The next fails them, as a message sent just before may have been on its way. */
  readonly #suspected = new WeakSet<Wait>();

  static of(team: Team): Votes {
    const context = contextOf(team);
    const votes = votesByTeam.get(context) ?? new Votes(team);
    votesByTeam.set(context, votes);
    return votes;
  }

  private constructor(team: Team) {
    this.#context = contextOf(team);
    this.#probe = activeMessage(team, "phyllo/training departure", (probe: Probe) =>
      probe.finished === this.#finished ? this.#answer(probe) : undefined,
    );
  }

  async cast<T>(vote: () => Promise<T>): Promise<T> {
    this.#voting++;
    try {
      const result = await vote();
      this.#finished++;
      return result;
    } finally {
      this.#voting--;
      const { watchers, ended } = this.#context.runtime;
      const teams = teamsOf(this.#context.runtime);
      if (watchers.pending.size + this.#older.size > 0) this.#older = new Set(watchers.pending);
      if (!ended) for (const team of teams.values()) this.#calledBefore.set(team, calledOn(team));
    }
  }

  /**
   * Casts the vote of a worker that has left the loop. Unless that was `deliberate`, it resolves to undefined if the
   * others do not come, so that the worker's exception is seen. Its later collectives with them then wait for the vote.
   */
  depart<T>(vote: (team: HeldTeam) => Promise<T>, deliberate: boolean): Promise<T | undefined> {
    const { runtime, size, pe: rank } = this.#context;
    const { promise, resolve, reject } = Promise.withResolvers<T | undefined>();
    const held = new Map<TeamContext, HeldTeam>();
    const hold = (team: TeamContext) => held.getOrInsertComputed(team, () => new HeldTeam(team));
    let [probes, allWaiting, asking, over] = [0, 0, false, false];
    const probeAll = async () => {
      for (const listener of departures.listeners) listener();
      if (asking) return;
      asking = true;
      // A PE outside the team may yet end a wait, and a deliberate stop must not fail for its being slow.
      const deadlocked = allWaiting >= DEADLOCK_PROBES && (!deliberate || size === runtime.leaders.length);
      const overdue = probes >= OVERDUE_PROBES && !deliberate;
      const answers = await this.#probe.callAll({ rank, finished: this.#finished, deadlocked, overdue });
      asking = false;
      if (over) return;
      for (const team of this.#otherTeams()) {
        const called = answers.reduce((most, answer) => Math.max(most, answer?.called.get(team.id) ?? 0), 0);
        while ((held.get(team)?.called ?? calledOn(team)) < called) refuseCollective(hold(team), rank);
      }
      allWaiting = answers.every((answer) => answer?.waiting) ? allWaiting + 1 : 0;
      if (++probes !== PATIENCE_PROBES || deliberate) return;
      for (const team of this.#otherTeams()) hold(team);
      resolve(undefined);
    };
    departures.count++;
    const stopProbing = runtime.stalls.watch({
      limits: { stallWarningMs: PROBE_MS, timeoutMs: Infinity },
      repeats: true,
      // A lost rank is reported by the vote.
      warn: () => void probeAll().catch(() => {}),
    });
    this.cast(() => vote(hold(this.#context)))
      .finally(() => {
        over = true;
        stopProbing();
        departures.count--;
        for (const team of held.values()) team.release();
      })
      .then(resolve, reject);
    return promise;
  }

  /** Answers a probe, and fails this worker's hopeless waits. */
  #answer({ rank, deadlocked, overdue }: Probe): Answer {
    if (this.#voting > 0) return { waiting: true, called: new Map() };
    const { runtime, worldPes } = this.#context;
    let waiting = false;
    for (const wait of runtime.watchers.pending) {
      const isNew = !this.#older.has(wait);
      waiting ||= isNew;
      const { text, pes } = wait.describe() as Stall;
      const hopeless = pes.length === 0 ? isNew && deadlocked : (isNew || overdue) && pes.includes(worldPes[rank]);
      if (!hopeless) continue;
      const message = `${text}, but rank ${rank} has left its loop. ${LEFT_ADVICE}`;
      if (!this.#suspected.has(wait)) this.#suspected.add(wait);
      else wait.fail(new DistributedError("parallelism", message, { pes: [worldPes[rank]], strategy: "data" }));
    }
    const teams = this.#otherTeams().filter((team) => overdue || calledOn(team) !== this.#calledBefore.get(team));
    return { waiting, called: new Map(teams.map((team) => [team.id, calledOn(team)])) };
  }

  /** The program's other teams on which this worker may meet another member of this one. */
  #otherTeams(): TeamContext[] {
    const { runtime, worldPes } = this.#context;
    const others = new Set(worldPes.filter((pe) => pe !== runtime.pe));
    return [...teamsOf(runtime).values()].filter(
      (team) => team !== this.#context && !departures.ownTeams.has(team) && team.worldPes.some((pe) => others.has(pe)),
    );
  }
}

/** Matches a collective that another worker has called without this one, and so rejects it on all members. */
function refuseCollective(team: HeldTeam, rank: number): void {
  const error = new DistributedError("parallelism", `rank ${rank} has left its loop. ${LEFT_ADVICE}`);
  team.run("a collective", (steps) => steps.gatherAttempts(() => Promise.reject(error))).catch(() => {});
}
