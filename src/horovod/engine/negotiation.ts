// One round of negotiation, which finds the operations that all ranks have submitted. It costs one allreduce of a bit
// for each cached response, and an allgather of request lists only if some request is not in the cache.
import type { Team } from "../../collectives/team.ts";
import { departures } from "../../training/departures.ts";
import type { Counters } from "../stats.ts";
import { coordinate, type Failure, type RequestList, type ResponseList } from "./coordinator.ts";
import { needsOwnData, type Request, requestOf } from "./request.ts";
import { type CachedResponse, ResponseCache } from "./response-cache.ts";
import { identitySubmission, type Submission, type TableEntry, type TensorTable } from "./tensor-table.ts";

// The bit vector is one word of these flags, and then a bit for each slot of the cache. The allreduce is a bitwise and.
const ALL_CACHED = 1;
const ALL_JOINED = 2;
const NONE_JOINED = 4;

/** This rank's state, which the engine changes and each round reads. */
export interface RankState {
  readonly table: TensorTable;
  joined: { after: number; at: number } | undefined;
  stopping: boolean;
  failure?: Failure;
}

export interface Round extends Omit<ResponseList, "agreed"> {
  /** In the same order on every rank. */
  ready: Submission[];
}

export class Negotiation {
  readonly #team: Team;
  readonly #state: RankState;
  readonly #cache: ResponseCache;
  readonly #counters: Counters;

  constructor(team: Team, state: RankState, cacheCapacity: number, counters: Counters) {
    this.#team = team;
    this.#state = state;
    this.#cache = new ResponseCache(state.table, cacheCapacity);
    this.#counters = counters;
  }

  /** Collective. In a steady step it is one small allreduce. */
  async round(): Promise<Round> {
    const bits = await this.#team.allreduce(this.#bitVector(), "and");
    // A rank in `join` sets every bit, so the bits mean nothing once all ranks have joined.
    const ready = bits[0] & ALL_JOINED ? [] : this.#hits(bits);
    this.#counters.cacheHits += ready.length;
    // Only the request lists can show that an operation needs data from a rank in `join`.
    const settled = bits[0] & ALL_CACHED && (bits[0] & NONE_JOINED || ready.length > 0);
    if (settled) return { ready, refused: [], join: undefined, finished: false };

    this.#counters.negotiations++;
    const { agreed, ...rest } = coordinate(await this.#team.allgather(requestListOf(this.#state)), this.#team.worldPes);
    for (const request of agreed) {
      const submission = claim(this.#state.table.entry(request.name), request);
      submission.nonFinite = request.nonFinite;
      ready.push(submission);
      // The submission's own strings compare quicker with the next submission's than deserialized ones do.
      if (!request.nonFinite)
        this.#cache.remember(submission.entry, submission.isIdentity ? request : requestOf(submission));
    }
    return { ready, ...rest };
  }

  #bitVector(): Int32Array {
    const { table, joined, stopping } = this.#state;
    const bits = new Int32Array(1 + Math.ceil(this.#cache.size / 32));
    let allCached = !stopping && !departures.underWay;
    for (const submission of table.pending) {
      const slot = this.#cache.slotOf(submission);
      if (slot === undefined) allCached = false;
      else bits[1 + (slot >> 5)] |= 1 << slot;
    }
    if (joined && allCached) {
      bits.fill(-1);
      const lacksData = ({ entry, request }: CachedResponse) =>
        needsOwnData(request, this.#team.pe) && !entry.submission;
      for (const slot of this.#cache.slotsWhere(lacksData)) bits[1 + (slot >> 5)] &= ~(1 << slot);
    }
    bits[0] = (allCached ? ALL_CACHED : 0) | (joined ? ALL_JOINED : NONE_JOINED);
    return bits;
  }

  #hits(bits: Int32Array): Submission[] {
    const ready: Submission[] = [];
    for (let slot = 0; slot < this.#cache.size; slot++) {
      const word = bits[1 + (slot >> 5)];
      if (word === 0) slot |= 31;
      else if (word & (1 << slot)) {
        const { entry, request } = this.#cache.use(slot);
        ready.push(claim(entry, request));
      }
    }
    return ready;
  }
}

function claim(entry: TableEntry, request: Request): Submission {
  const submission = entry.submission ?? identitySubmission(entry, request);
  submission.agreed = true;
  return submission;
}

function requestListOf({ table, joined, stopping, failure }: RankState): RequestList {
  return {
    requests: table.pending.filter((submission) => !submission.agreed).map(requestOf),
    joined: joined && { after: joined.after, waitedMs: performance.now() - joined.at },
    stopping,
    failure,
    departing: departures.underWay,
  };
}
