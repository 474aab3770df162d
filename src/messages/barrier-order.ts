import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Outbox } from "./outbox.ts";
import { NO_CALL, PASSED } from "./wire.ts";

/** A team's barrier, by its number. */
export interface Barrier {
  readonly team: TeamContext;
  readonly epoch: number;
}

const NONE: readonly Barrier[] = [];

export function isPassed({ team, epoch }: Barrier): boolean {
  return team.epoch >= epoch || team.pastLastBarrier;
}

/** Keeps a message from starting before its target has passed the barriers that its sender had, on any team of both. */
export class BarrierOrder {
  readonly #runtime: Runtime;
  /** By world PE: `runtime.barriers` when it was last told of them. */
  readonly #told: Float64Array;
  /** By world PE: barriers that it has passed and this PE perhaps has not. */
  readonly #ahead: (readonly Barrier[])[];

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#told = new Float64Array(runtime.size);
    this.#ahead = new Array(runtime.size).fill(NONE);
  }

  /** Call before announcing a route. */
  tell(worldPe: number, box: Outbox): void {
    const { barriers, teams, freedTeams } = this.#runtime;
    const told = this.#told[worldPe];
    if (told === barriers) return;
    this.#told[worldPe] = barriers;
    for (const list of [teams.values(), freedTeams]) {
      for (const team of list) {
        const isNews = team.passedAt > told && team.teamPes.has(worldPe);
        if (isNews) box.putNumbers(PASSED, NO_CALL, [team.id, team.epoch]);
      }
    }
  }

  hear(source: number, teamId: number, epoch: number): void {
    const team = this.#runtime.teams.get(teamId);
    if (team && team.epoch < epoch) this.#ahead[source] = [...this.aheadOn(source), { team, epoch }];
  }

  /** What the messages that now come from `source` must wait for. */
  aheadOn(source: number): readonly Barrier[] {
    const ahead = this.#ahead[source];
    if (ahead.some(isPassed)) this.#ahead[source] = ahead.filter((barrier) => !isPassed(barrier));
    return this.#ahead[source];
  }
}
