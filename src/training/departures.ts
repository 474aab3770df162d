// A worker that leaves a step coordinator's loop waits for the others' next vote. If it left in mid-step they may be
// waiting for it somewhere else, so it keeps asking them, and ends each wait that only it could have satisfied.
import { DistributedError } from "../base/errors.ts";
import { Channel } from "../collectives/channel.ts";
import { collective } from "../collectives/index.ts";
import type { Team } from "../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../messages/active-message.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import { contextOf, type TeamContext } from "../runtime/team-context.ts";

const REMINDER_MS = 100;
/** After this many reminders in a row that found every worker waiting, a wait for no rank in particular is in vain. */
const DEADLOCK_REMINDERS = 20;
/** After this many, the others are taken to wait for something that Phyllo cannot see. */
const PATIENCE_REMINDERS = 50;

export const LEFT_ADVICE = "It threw, or broke out of the step coordinator's epoch in mid-step.";

/** For layers that run collectives of their own, and so must release the others themselves. */
export const departures = {
  /** Called again and again for as long as this worker waits. */
  listeners: new Set<() => void>(),
  /** The teams of those layers. */
  ownTeams: new WeakSet<TeamContext>(),
  /** How many loops this worker has left whose votes are outstanding. */
  count: 0,
  get underWay(): boolean {
    return this.count > 0;
  },
};

/** What a worker that was reminded of a departure is doing. */
interface Answer {
  /** Whether it is at the vote, or in a wait that it began in this step. */
  waiting: boolean;
  /** By team, how many collectives it has called. Empty once it is at the vote. */
  called: Map<number, number>;
}

const votesByTeam = new WeakMap<TeamContext, Votes>();

/** The votes of all the coordinators of one team, as one worker sees them. */
export class Votes {
  readonly #context: TeamContext;
  readonly #remind: ActiveMessage<[pe: number, finished: number, deadlocked: boolean], Answer | undefined>;
  #finished = 0;
  #voting = false;
  /** Waits that began before this step, such as a `recv` in the background, which a later message may still end. */
  #older: ReadonlySet<Wait> = new Set();
  /** Waits that one reminder has found. The next fails them, as a message sent just before may have been on its way. */
  readonly #suspected = new WeakSet<Wait>();

  static of(team: Team): Votes {
    const context = contextOf(team);
    const votes = votesByTeam.get(context) ?? new Votes(team);
    votesByTeam.set(context, votes);
    return votes;
  }

  private constructor(team: Team) {
    this.#context = contextOf(team);
    this.#remind = activeMessage(team, "phyllo/training departure", (pe: number, finished: number, stuck: boolean) =>
      finished === this.#finished ? this.#answer(pe, stuck) : undefined,
    );
  }

  async cast<T>(vote: () => Promise<T>): Promise<T> {
    this.#voting = true;
    try {
      const result = await vote();
      this.#finished++;
      return result;
    } finally {
      this.#voting = false;
      const { pending } = this.#context.runtime.watchers;
      if (pending.size + this.#older.size > 0) this.#older = new Set(pending);
    }
  }

  /**
   * Casts the vote of a worker that has left the loop. Unless that was `deliberate`, it resolves to undefined if the
   * others do not come, so that the worker's exception is seen. The vote then stays in its place among the collectives.
   */
  depart<T>(vote: () => Promise<T>, deliberate: boolean): Promise<T | undefined> {
    const { runtime, size, pe } = this.#context;
    const { promise, resolve, reject } = Promise.withResolvers<T | undefined>();
    let [reminders, allWaiting, asking, over] = [0, 0, false, false];
    const remind = async () => {
      for (const listener of departures.listeners) listener();
      if (asking) return;
      asking = true;
      // A PE outside the team may yet end a wait, and a deliberate stop must not fail for its being slow.
      const stuck = allWaiting >= DEADLOCK_REMINDERS && (!deliberate || size === runtime.leaders.length);
      const answers = await this.#remind.callAll(pe, this.#finished, stuck);
      asking = false;
      if (over) return;
      for (const answer of answers) this.#refuseCollectives(answer?.called);
      allWaiting = answers.every((answer) => answer?.waiting) ? allWaiting + 1 : 0;
      if (++reminders >= PATIENCE_REMINDERS && !deliberate) resolve(undefined);
    };
    departures.count++;
    // A lost rank is reported by the vote.
    const timer = setInterval(() => remind().catch(() => {}), REMINDER_MS);
    this.cast(vote)
      .finally(() => {
        over = true;
        clearInterval(timer);
        departures.count--;
      })
      .then(resolve, reject);
    return promise;
  }

  /** Runs on every member, for the member `pe` that has left. */
  #answer(pe: number, stuck: boolean): Answer {
    if (this.#voting) return { waiting: true, called: new Map() };
    const { runtime, worldPes } = this.#context;
    const waits = [...runtime.watchers.pending].filter((wait) => !this.#older.has(wait));
    for (const wait of waits) {
      const { text, pes } = wait.describe() as Stall;
      if (!(pes.length === 0 ? stuck : pes.includes(worldPes[pe]))) continue;
      const message = `${text}, but rank ${pe} has left its loop. ${LEFT_ADVICE}`;
      if (!this.#suspected.has(wait)) this.#suspected.add(wait);
      else wait.fail(new DistributedError("parallelism", message, { pes: [worldPes[pe]], strategy: "data" }));
    }
    const teams = [...runtime.teams.values()].filter(
      (team) => team !== this.#context && !departures.ownTeams.has(team),
    );
    return { waiting: waits.length > 0, called: new Map(teams.map((team) => [team.id, calledOn(team)])) };
  }

  /** Meets each collective that another worker has called without this one. The mismatch rejects it on all members. */
  #refuseCollectives(called: Answer["called"] | undefined): void {
    for (const [id, count] of called ?? []) {
      const team = this.#context.runtime.teams.get(id);
      for (let missed = team ? count - calledOn(team) : 0; team && missed > 0; missed--) {
        const refusal = collective(
          team,
          "the end of its step coordinator's loop",
          () => "",
          async () => {},
        );
        refusal.catch(() => {});
      }
    }
  }
}

const calledOn = (team: TeamContext): number => Channel.of(team).progress.called;
