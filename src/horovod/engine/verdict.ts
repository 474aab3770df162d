// What follows from all ranks' waiting requests. Every rank works it out for itself, from the same cards.
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { formatPes, show } from "../../base/format.ts";
import { LEFT_ADVICE } from "../../training/departures.ts";
import { describeBeside, needsOwnTask, type Request, sameRequest } from "./task.ts";

/** One rank's state in a full negotiation. */
export interface Card {
  requests: Request[];
  /** When it joined: after how many operations, and how long ago. */
  joined: { after: number; waitedMs: number } | undefined;
  /** It will submit nothing more. */
  stopping: boolean;
  /** It has left a step coordinator's loop, and submits nothing until the others have left theirs. */
  departing: boolean;
}

export interface Verdict {
  agreed: Request[];
  refused: [name: string, error: DistributedError][];
  /** Once the join is over: the last rank to join, or why it cannot finish. */
  join: number | DistributedError | undefined;
  /** Every rank is stopping. */
  finished: boolean;
}

export function dataParallelError(kind: ErrorKind, message: string, pes: readonly number[]): DistributedError {
  return new DistributedError(kind, message, { pes, strategy: "data" });
}

/** `worldPes` gives the number by which errors know each rank. */
export function judge(cards: Card[], worldPes: readonly number[]): Verdict {
  const byName = new Map<string, Map<number, Request>>();
  for (const [rank, { requests }] of cards.entries()) {
    for (const request of requests) {
      byName.set(request.name, (byName.get(request.name) ?? new Map()).set(rank, request));
    }
  }
  const active = [...cards.keys()].filter((rank) => !cards[rank].joined);
  const blame: Blame = (kind, ranks, message) => {
    const pes = ranks.map((rank) => worldPes[rank]);
    return dataParallelError(kind, message(formatPes(pes, "rank")), pes);
  };

  const agreed: Request[] = [];
  const refused: Verdict["refused"] = [];
  for (const [name, requests] of byName) {
    const lacking = active.filter((rank) => !requests.has(rank));
    const gone = lacking.filter((rank) => cards[rank].stopping);
    const departing = lacking.filter((rank) => cards[rank].departing);
    if (gone.length > 0) {
      const advice = "If the ranks have different amounts of data, each must call join() when it runs out.";
      refused.push([
        name,
        blame("parallelism", gone, (who) => `${who} ended without submitting ${show(name)}. ${advice}`),
      ]);
    } else if (departing.length > 0) {
      refused.push([
        name,
        blame(
          "parallelism",
          departing,
          (who) => `${who} left its loop without submitting ${show(name)}. ${LEFT_ADVICE}`,
        ),
      ]);
    } else if (lacking.length === 0) {
      const error = disagreement(requests, worldPes, blame);
      const all = [...requests.values()];
      if (error) refused.push([name, error]);
      else agreed.push(all.find((request) => request.nonFinite) ?? all[0]);
    }
  }

  let join: Verdict["join"];
  if (active.length === 0) join = lastToJoin(cards);
  else if (active.every((rank) => cards[rank].stopping) && active.length < cards.length) {
    join = blame("parallelism", active, (who) => `${who} ended without calling join()`);
  }
  return { agreed, refused, join, finished: cards.every((card) => card.stopping) };
}

type Blame = (kind: ErrorKind, ranks: number[], message: (who: string) => string) => DistributedError;

function disagreement(requests: Map<number, Request>, worldPes: readonly number[], blame: Blame) {
  const [[firstRank, first]] = requests;
  const name = show(first.name);
  for (const [rank, { problem }] of requests) {
    if (problem) return blame(problem.kind, [rank], (who) => `${name} on ${who}: ${problem.message}`);
  }
  for (const [rank, request] of requests) {
    if (sameRequest(first, request)) continue;
    const alike = [...requests.keys()].filter((other) => sameRequest(request, requests.get(other) as Request));
    const ours = `rank ${worldPes[firstRank]} submitted ${describeBeside(first, request)}`;
    const theirs = describeBeside(requests.get(rank) as Request, first);
    return blame("parallelism", alike, (who) => `${name}: ${ours}, but ${who} submitted ${theirs}`);
  }
  const joined = [...worldPes.keys()].filter((rank) => !requests.has(rank) && needsOwnTask(first, rank));
  if (joined.length === 0) return undefined;
  return blame("parallelism", joined, (who) =>
    first.kind === "alltoall"
      ? `the alltoall ${name} cannot deliver to ${who} after join()`
      : `${name} has ${who} as its root, which has joined`,
  );
}

function lastToJoin(cards: Card[]): number {
  const times = cards.map((card, rank) => ({ rank, ...(card.joined as NonNullable<Card["joined"]>) }));
  // The cards were written just after one collective, so their waits compare without a common clock.
  return times.sort((first, second) => second.after - first.after || first.waitedMs - second.waitedMs)[0].rank;
}
