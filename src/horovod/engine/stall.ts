// Finds and reports operations that only some ranks have submitted.
import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import { MAX_TIMER_MS } from "../../base/timers.ts";
import type { Team } from "../../collectives/team.ts";
import { type ActiveMessage, activeMessage } from "../../messages/active-message.ts";
import { contextOf } from "../../runtime/team-context.ts";
import type { HorovodSettings } from "../config/settings.ts";
import type { Standing } from "./negotiation.ts";

/** How long a rank gets to say what it has. One that is computing never answers. */
const ANSWER_MS = 500;

type Answer = { has: boolean[]; joined: boolean; waits: boolean };

export class StallCheck {
  readonly #team: Team;
  readonly #standing: Standing;
  readonly #limits: { warningMs: number; shutdownMs: number };
  readonly #giveUp: (error: DistributedError) => void;
  readonly #ask: ActiveMessage<[string[]], Answer>;
  #timer: Timer | undefined;
  #warnedAt = -Infinity;
  #asking = false;

  constructor(
    team: Team,
    standing: Standing,
    limits: HorovodSettings["stall"],
    giveUp: (error: DistributedError) => void,
  ) {
    this.#team = team;
    this.#standing = standing;
    // Rounds that match nothing still finish, so the world's own watch would never see such a stall.
    const { stallWarningMs, timeoutMs } = contextOf(team).runtime.settings;
    this.#limits = {
      warningMs: limits.warningMs ?? stallWarningMs,
      shutdownMs: Math.min(limits.shutdownMs, timeoutMs),
    };
    this.#giveUp = giveUp;
    this.#ask = activeMessage(team, "horovod.stall", (names: string[]) => ({
      has: names.map((name) => standing.names.taskOf(name) !== undefined),
      joined: standing.joined !== undefined,
      waits: this.#waiting().length > 0,
    }));
  }

  /** Keeps one timer set for as long as anything waits. */
  watch(): void {
    if (this.#timer || Math.min(this.#limits.warningMs, this.#limits.shutdownMs) === Infinity) return;
    const due = Math.min(...this.#deadlines(this.#waiting()));
    if (due === Infinity) return;
    const delay = Math.min(Math.max(due - performance.now(), 1), MAX_TIMER_MS);
    this.#timer = setTimeout(() => this.#check(), delay).unref();
  }

  /** Whether any rank has an operation waiting. False while an earlier call is still without its answers. */
  async anyoneWaits(): Promise<boolean> {
    if (this.#asking) return false;
    this.#asking = true;
    // A lost rank is reported by the call that the program is in.
    const answers = await this.#ask.callAll([]).catch(() => []);
    this.#asking = false;
    return answers.some((answer) => answer.waits);
  }

  /** The world PEs that are in `join`. */
  async joinedPes(): Promise<number[]> {
    const answers = await this.#ask.callAll([]).catch(() => []);
    return this.#team.worldPes.filter((_, rank) => answers[rank]?.joined);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#limits.warningMs = this.#limits.shutdownMs = Infinity;
  }

  /** Names and since when, oldest first. */
  #waiting(): [string, number][] {
    const tasks = this.#standing.names.pending.filter((task) => !task.agreed);
    return tasks.map((task) => [task.name, task.submittedAt]);
  }

  #deadlines(waiting: [string, number][]): [warning: number, shutdown: number] {
    const since = waiting[0]?.[1] ?? Infinity;
    return [Math.max(since, this.#warnedAt) + this.#limits.warningMs, since + this.#limits.shutdownMs];
  }

  async #check(): Promise<void> {
    const now = performance.now();
    const waiting = this.#waiting();
    const [warning, shutdown] = this.#deadlines(waiting);
    if (now >= Math.min(warning, shutdown)) {
      this.#warnedAt = now;
      const limit = now >= shutdown ? this.#limits.shutdownMs : this.#limits.warningMs;
      const overdue = waiting.filter(([, since]) => now - since >= limit - ANSWER_MS);
      const stalls = await this.#survey(overdue.map(([name]) => name));
      const report = (list: Stall[]) =>
        `Horovod has waited ${limit / 1000} s for operations that only some ranks submitted:` +
        list.map((stall) => `\n  ${stall.line}`).join("");
      const ours = stalls.filter((stall) => stall.reporter === this.#team.pe);
      if (now >= shutdown && stalls.length > 0) {
        const pes = [...new Set(stalls.flatMap((stall) => stall.pes))].sort((a, b) => a - b);
        this.#giveUp(new DistributedError("communication", report(stalls), { pes }));
      } else if (ours.length > 0) console.error(report(ours));
    }
    this.#timer = undefined;
    this.watch();
  }

  async #survey(names: string[]): Promise<Stall[]> {
    const { worldPes } = this.#team;
    const silence = new Promise<undefined>((resolve) => setTimeout(resolve, ANSWER_MS).unref());
    // A lost rank is reported by the round that waits for it.
    const ask = async (rank: number) => Promise.race([this.#ask.call(rank, names), silence]);
    const answers = await Promise.all(worldPes.map((_, rank) => ask(rank).catch(() => undefined)));
    const silent = worldPes.filter((_, rank) => !answers[rank]);
    return names.flatMap((name, index) => {
      const lacking = worldPes.filter((_, rank) => answers[rank]?.has[index] === false && !answers[rank].joined);
      const pes = [...lacking, ...silent];
      if (pes.length === 0 || this.#standing.names.taskOf(name)?.agreed !== false) return [];
      const note = silent.length > 0 ? ` (no answer from ${formatPes(silent, "rank")})` : "";
      const line = `${JSON.stringify(name)} is missing from ${formatPes(pes, "rank")}${note}`;
      return [{ line, pes, reporter: answers.findIndex((answer) => answer?.has[index]) }];
    });
  }
}

interface Stall {
  line: string;
  pes: number[];
  /** The lowest rank that has the operation, so that each is printed once. */
  reporter: number;
}
