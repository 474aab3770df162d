// Horovod's coordinator, which turns all ranks' request lists into one response list. Here every rank computes it from
// an allgather of the lists, which saves the broadcast from rank 0.
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { formatPes, show } from "../../base/format.ts";
import { LEFT_ADVICE } from "../../training/departures.ts";
import { describeBeside, needsOwnData, type Request, sameRequest } from "./request.ts";

/** An error that ends the engine on all ranks. */
export type Failure = [kind: ErrorKind, message: string, pes: readonly number[]];

/** What one rank sends in a negotiation that the response cache cannot settle. */
export interface RequestList {
  requests: Request[];
  /** Set while the rank is in `join`: after how many operations it called that, and how long ago. */
  joined: { after: number; waitedMs: number } | undefined;
  /** The rank will submit nothing more. */
  stopping: boolean;
  /** Why it is stopping, if the engine has failed. A round may overtake the message that announces this. */
  failure: Failure | undefined;
  /** The rank has left a step coordinator's loop, and submits nothing until the others have left theirs. */
  departing: boolean;
}

export interface ResponseList {
  agreed: Request[];
  refused: [name: string, error: DistributedError][];
  /** Once the join is over: the last rank to join, or why it cannot finish. */
  join: number | DistributedError | undefined;
  /** Every rank is stopping. */
  finished: boolean;
  failure?: Failure;
}

export function dataParallelError(kind: ErrorKind, message: string, pes: readonly number[]): DistributedError {
  return new DistributedError(kind, message, { pes, strategy: "data" });
}

/** `worldPes` maps each rank to the number that errors show for it. */
export function coordinate(lists: RequestList[], worldPes: readonly number[]): ResponseList {
  const byName = new Map<string, Map<number, Request>>();
  for (const [rank, { requests }] of lists.entries()) {
    for (const request of requests) {
      byName.set(request.name, (byName.get(request.name) ?? new Map()).set(rank, request));
    }
  }
  const active = [...lists.keys()].filter((rank) => !lists[rank].joined);
  const blame: Blame = (kind, ranks, message) => {
    const pes = ranks.map((rank) => worldPes[rank]);
    return dataParallelError(kind, message(formatPes(pes, "rank")), pes);
  };

  const agreed: Request[] = [];
  const refused: ResponseList["refused"] = [];
  for (const [name, requests] of byName) {
    const lacking = active.filter((rank) => !requests.has(rank));
    const gone = lacking.filter((rank) => lists[rank].stopping);
    const departing = lacking.filter((rank) => lists[rank].departing);
    const refuse = (ranks: number[], did: string, advice: string) =>
      refused.push([
        name,
        blame("parallelism", ranks, (who) => `${who} ${did} without submitting ${show(name)}. ${advice}`),
      ]);
    if (gone.length > 0) {
      refuse(gone, "ended", "If the ranks have different amounts of data, each must call join() when it runs out.");
    } else if (departing.length > 0) {
      refuse(departing, "left its loop", LEFT_ADVICE);
    } else if (lacking.length === 0) {
      const error = disagreement(requests, worldPes, blame);
      const all = [...requests.values()];
      if (error) refused.push([name, error]);
      else agreed.push(all.find((request) => request.nonFinite) ?? all[0]);
    }
  }

  let join: ResponseList["join"];
  if (active.length === 0) join = lastToJoin(lists);
  else if (active.every((rank) => lists[rank].stopping) && active.length < lists.length) {
    join = blame("parallelism", active, (who) => `${who} ended without calling join()`);
  }
  const failure = lists.find((list) => list.failure)?.failure;
  return { agreed, refused, join, finished: lists.every((list) => list.stopping), failure };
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
  const joined = [...worldPes.keys()].filter((rank) => !requests.has(rank) && needsOwnData(first, rank));
  if (joined.length === 0) return undefined;
  return blame("parallelism", joined, (who) =>
    first.kind === "alltoall"
      ? `the alltoall ${name} cannot deliver to ${who} after join()`
      : `${name} has ${who} as its root, which has joined`,
  );
}

function lastToJoin(lists: RequestList[]): number {
  const times = lists.map((list, rank) => ({ rank, ...(list.joined as NonNullable<RequestList["joined"]>) }));
  // The lists were written just after one collective, so their waits compare without a common clock.
  return times.sort((first, second) => second.after - first.after || first.waitedMs - second.waitedMs)[0].rank;
}
