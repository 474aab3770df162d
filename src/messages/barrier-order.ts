// Causal order between barriers and messages: a message starts only when its target has passed every barrier that its
// sender had, on any team of both. A sender reports its barriers once to each target, not in each message.
import type { Runtime } from "../runtime/runtime.ts";
import { type TeamContext, teamsOf } from "../runtime/team-context.ts";
import type { Outbox } from "./outbox.ts";
import { NO_CALL, PASSED } from "./wire.ts";

/** A team's barrier, by its number. */
export interface Barrier {
  readonly team: TeamContext;
  readonly epoch: number;
}

export function isPassed({ team, epoch }: Barrier): boolean {
  return team.epoch >= epoch || team.pastLastBarrier;
}

export class BarrierOrder {
  readonly #runtime: Runtime;
  /** By world PE: the value of `runtime.barriers` at the last report to that PE. */
  readonly #reported: Float64Array;
  /** By world PE: barriers that it has passed and this PE perhaps has not. */
  readonly #ahead: (readonly Barrier[])[];

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#reported = new Float64Array(runtime.size);
    this.#ahead = new Array(runtime.size).fill([]);
  }

  /** Tells a PE of the barriers that this one has passed since the last report. Call before sending it a binding. */
  report(worldPe: number, box: Outbox): void {
    const { barriers, freedTeams } = this.#runtime;
    const reported = this.#reported[worldPe];
    if (reported === barriers) return;
    this.#reported[worldPe] = barriers;
    for (const list of [teamsOf(this.#runtime).values(), freedTeams]) {
      for (const team of list) {
        const isNews = team.passedAt > reported && team.teamPes.has(worldPe);
        if (isNews) box.putNumbers(PASSED, NO_CALL, [team.id, team.epoch]);
      }
    }
  }

  /** Takes another PE's report. */
  notePassed(source: number, teamId: number, epoch: number): void {
    const team = teamsOf(this.#runtime).get(teamId);
    if (team && team.epoch < epoch) this.#ahead[source] = [...this.passedOnlyBy(source), { team, epoch }];
  }

  /** The barriers that the messages which now come from `source` must wait for. */
  passedOnlyBy(source: number): readonly Barrier[] {
    const ahead = this.#ahead[source];
    if (ahead.some(isPassed)) this.#ahead[source] = ahead.filter((barrier) => !isPassed(barrier));
    return this.#ahead[source];
  }
}
