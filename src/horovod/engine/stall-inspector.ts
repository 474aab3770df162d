// Horovod's stall inspector, which reports operations that only some ranks have submitted. The runtime cannot see such
// a stall by itself, since negotiation rounds that match nothing still finish.
import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Team } from "../../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../../messages/active-message.ts";
import type { StallTimer } from "../../runtime/stalls.ts";
import { contextOf } from "../../runtime/team-context.ts";
import type { HorovodSettings } from "../config/settings.ts";
import { dataParallelError } from "./coordinator.ts";
import type { RankState } from "./negotiation.ts";
import type { Submission } from "./tensor-table.ts";

/** How long a rank has to answer a query. One that is computing cannot answer. */
const ANSWER_MS = 500;
/** A waiting commit first asks who is in `join` after this long. The delay then doubles, as all ranks ask all. */
const FIRST_JOIN_CHECK_MS = 200;
const MAX_JOIN_CHECK_MS = 10_000;

/** A rank's answer to a query about some names. */
interface Answer {
  has: boolean[];
  joined: boolean;
  /** Whether it has any operation that the ranks have not agreed on. */
  waits: boolean;
}

/** One stalled operation. */
interface Finding {
  line: string;
  pes: number[];
  /** The lowest rank that has the operation. Only that rank prints it. */
  reporter: number;
}

export class StallInspector {
  /** Ends the reports. */
  readonly stop: () => void;
  readonly #team: Team;
  readonly #state: RankState;
  readonly #timer: StallTimer;
  readonly #failOnAll: (error: DistributedError) => void;
  readonly #query: ActiveMessage<[string[]], Answer>;
  #asking = false;

  constructor(
    team: Team,
    state: RankState,
    own: HorovodSettings["stall"],
    failOnAll: (error: DistributedError) => void,
  ) {
    const { settings, stalls } = contextOf(team).runtime;
    this.#team = team;
    this.#state = state;
    this.#timer = stalls;
    this.#failOnAll = failOnAll;
    this.#query = activeMessage(team, "horovod.stall", (names: string[]) => ({
      has: names.map((name) => state.table.submissionOf(name) !== undefined),
      joined: state.joined !== undefined,
      waits: state.table.pending.some(isUnmatched),
    }));
    const stallWarningMs = own.warningMs ?? settings.stallWarningMs;
    const timeoutMs = Math.min(own.shutdownMs, settings.timeoutMs);
    this.stop = stalls.watch({
      limits: { stallWarningMs, timeoutMs },
      repeats: true,
      since: () => state.table.pending.find(isUnmatched)?.submittedAt,
      warn: async () => {
        const ours = (await this.#inspect(stallWarningMs)).filter(({ reporter }) => reporter === team.pe);
        if (ours.length > 0) console.error(report(stallWarningMs, ours));
      },
      timeOut: async () => {
        const findings = await this.#inspect(timeoutMs);
        const pes = [...new Set(findings.flatMap(({ pes }) => pes))].sort((a, b) => a - b);
        if (pes.length > 0) failOnAll(new DistributedError("communication", report(timeoutMs, findings), { pes }));
      },
    });
  }

  /** Whether any rank has an operation waiting. False while an earlier call still lacks its answers. */
  async anyoneWaits(): Promise<boolean> {
    if (this.#asking) return false;
    this.#asking = true;
    const answers = await this.#askAll();
    this.#asking = false;
    return answers.some((answer) => answer.waits);
  }

  /**
   * Watches a commit, which needs every rank, and returns the function that stops the watch. A rank in `join` waits for
   * this one and so will never commit. The engine then fails, on all ranks.
   */
  watchCommit(): () => void {
    let [waiting, dueMs, before] = [true, 0, [] as number[]];
    const check = async (waitedMs: number) => {
      if (waitedMs < dueMs) return;
      dueMs = waitedMs + Math.min(waitedMs, MAX_JOIN_CHECK_MS);
      const answers = this.#state.joined ? [] : await this.#askAll();
      const joined = this.#team.worldPes.filter((_, rank) => answers[rank]?.joined);
      // A rank must be seen twice, as it may not have noticed yet that an earlier join has ended.
      const stuck = joined.filter((pe) => before.includes(pe));
      before = joined;
      if (!waiting || stuck.length === 0) return;
      const what = `rank ${this.#team.pe} called commit() while ${formatPes(stuck, "rank")} was in join()`;
      this.#failOnAll(dataParallelError("parallelism", `${what}. Commit before any joins, or after the join.`, stuck));
    };
    const limits = { stallWarningMs: FIRST_JOIN_CHECK_MS, timeoutMs: Infinity };
    const stop = this.#timer.watch({ limits, repeats: true, warn: check });
    return () => {
      waiting = false;
      stop();
    };
  }

  /** Gives no answers if a rank is lost. The call that the program is in reports that. */
  #askAll(): Promise<Answer[]> {
    return this.#query.callAll([]).catch(() => []);
  }

  /** Asks every rank about the operations that have waited for about `limitMs`. */
  async #inspect(limitMs: number): Promise<Finding[]> {
    const { worldPes } = this.#team;
    const { table } = this.#state;
    const latest = performance.now() - limitMs + ANSWER_MS;
    const names = table.pending.filter((one) => isUnmatched(one) && one.submittedAt <= latest).map(({ name }) => name);
    const silence = new Promise<undefined>((resolve) => setTimeout(resolve, ANSWER_MS).unref());
    const ask = async (rank: number) => Promise.race([this.#query.call(rank, names), silence]);
    // A lost rank counts as silent here. The round that waits for it reports the loss.
    const answers = await Promise.all(worldPes.map((_, rank) => ask(rank).catch(() => undefined)));
    const silent = worldPes.filter((_, rank) => !answers[rank]);
    return names.flatMap((name, index) => {
      const lacking = worldPes.filter((_, rank) => answers[rank]?.has[index] === false && !answers[rank].joined);
      const pes = [...lacking, ...silent];
      if (pes.length === 0 || table.submissionOf(name)?.agreed !== false) return [];
      const note = silent.length > 0 ? ` (no answer from ${formatPes(silent, "rank")})` : "";
      const line = `${JSON.stringify(name)} is missing from ${formatPes(pes, "rank")}${note}`;
      return [{ line, pes, reporter: answers.findIndex((answer) => answer?.has[index]) }];
    });
  }
}

const isUnmatched = (submission: Submission): boolean => !submission.agreed;

function report(limitMs: number, findings: Finding[]): string {
  const lines = findings.map(({ line }) => `\n  ${line}`).join("");
  return `Horovod has waited ${limitMs / 1000} s for operations that only some ranks submitted:${lines}`;
}
