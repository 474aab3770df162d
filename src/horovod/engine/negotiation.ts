// One round of finding out which operations all ranks are ready for.
import type { Team } from "../../collectives/team.ts";
import { departures } from "../../training/departures.ts";
import type { Counters } from "../stats.ts";
import { type Agreement, AgreementCache } from "./cache.ts";
import type { Name, Names } from "./names.ts";
import { needsOwnTask, type Request, requestOf, standInFor, type Task } from "./task.ts";
import { type Card, judge, type Verdict } from "./verdict.ts";

// A vote is a word of these flags and then a bit for each slot of the cache. The ranks' votes are and-ed.
const ALL_CACHED = 1;
const ALL_JOINED = 2;
const NONE_JOINED = 4;

/** What a rank brings to a round. */
export interface Standing {
  readonly names: Names;
  joined: { after: number; at: number } | undefined;
  stopping: boolean;
}

export interface Round extends Omit<Verdict, "agreed"> {
  /** In the same order on every rank. */
  ready: Task[];
}

export class Negotiation {
  readonly #team: Team;
  readonly #standing: Standing;
  readonly #cache: AgreementCache;
  readonly #counters: Counters;

  constructor(team: Team, standing: Standing, cacheCapacity: number, counters: Counters) {
    this.#team = team;
    this.#standing = standing;
    this.#cache = new AgreementCache(standing.names, cacheCapacity);
    this.#counters = counters;
  }

  /** Collective. In a steady step it is one small allreduce. */
  async round(): Promise<Round> {
    const vote = await this.#team.allreduce(this.#vote(), "and");
    // When all have joined, the bits are all set and say nothing.
    const ready = vote[0] & ALL_JOINED ? [] : this.#elected(vote);
    this.#counters.cacheHits += ready.length;
    // Only the cards show what waits in vain for a rank that has joined.
    const settled = vote[0] & ALL_CACHED && (vote[0] & NONE_JOINED || ready.length > 0);
    if (settled) return { ready, refused: [], join: undefined, finished: false };

    this.#counters.negotiations++;
    const { agreed, ...rest } = judge(await this.#team.allgather(cardOf(this.#standing)), this.#team.worldPes);
    for (const request of agreed) {
      const task = claim(this.#standing.names.entry(request.name), request);
      task.nonFinite = request.nonFinite;
      ready.push(task);
      // The task's own strings compare quicker with the next task's than decoded ones do.
      if (!request.nonFinite) this.#cache.remember(task.entry, task.standIn ? request : requestOf(task));
    }
    return { ready, ...rest };
  }

  #vote(): Int32Array {
    const { names, joined, stopping } = this.#standing;
    const vote = new Int32Array(1 + Math.ceil(this.#cache.size / 32));
    let allCached = !stopping && !departures.underWay;
    for (const task of names.pending) {
      const slot = this.#cache.slotOf(task);
      if (slot === undefined) allCached = false;
      else vote[1 + (slot >> 5)] |= 1 << slot;
    }
    if (joined && allCached) {
      vote.fill(-1);
      const beyondStandIns = ({ entry, request }: Agreement) => needsOwnTask(request, this.#team.pe) && !entry.task;
      for (const slot of this.#cache.slotsWhere(beyondStandIns)) vote[1 + (slot >> 5)] &= ~(1 << slot);
    }
    vote[0] = (allCached ? ALL_CACHED : 0) | (joined ? ALL_JOINED : NONE_JOINED);
    return vote;
  }

  #elected(vote: Int32Array): Task[] {
    const ready: Task[] = [];
    for (let slot = 0; slot < this.#cache.size; slot++) {
      const word = vote[1 + (slot >> 5)];
      if (word === 0) slot |= 31;
      else if (word & (1 << slot)) {
        const { entry, request } = this.#cache.use(slot);
        ready.push(claim(entry, request));
      }
    }
    return ready;
  }
}

function claim(entry: Name, request: Request): Task {
  const task = entry.task ?? standInFor(entry, request);
  task.agreed = true;
  return task;
}

function cardOf({ names, joined, stopping }: Standing): Card {
  return {
    requests: names.pending.filter((task) => !task.agreed).map(requestOf),
    joined: joined && { after: joined.after, waitedMs: performance.now() - joined.at },
    stopping,
    departing: departures.underWay,
  };
}
