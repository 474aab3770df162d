import { asCallback } from "../runtime/callback.ts";
import type { Tally, TeamContext } from "../runtime/team-context.ts";
import { barrier } from "./barrier.ts";
import { Channel, type Runner } from "./channel.ts";
import { CODE } from "./signature.ts";
import { TeamCollectives } from "./team-collectives.ts";

export type { Flat } from "./flat.ts";
export { type Reducible, TeamCollectives, type Widen } from "./team-collectives.ts";

/** The inner steps of a named collective. Every member takes the same ones, and awaits each before the next. */
export class Steps extends TeamCollectives {
  readonly #channel: Channel;
  readonly #inPlace: Runner;

  constructor(channel: Channel) {
    const inPlace: Runner = {
      call: async (_name, operation, a, b, c) => {
        const { epoch } = channel.team;
        return channel.fairly(await channel.attempt(operation, a, b, c), epoch);
      },
    };
    super(channel.team, inPlace);
    this.#channel = channel;
    this.#inPlace = inPlace;
  }

  /** `tally` stands in for the team as the work to wait for. */
  override barrier(tally?: Tally): Promise<void> {
    return this.#inPlace.call("barrier", barrier, tally, undefined, undefined);
  }

  /** Runs `attempt` on each member and allgathers the results. If it throws on any, this rejects on all. */
  async gatherAttempts<V>(attempt: () => V | Promise<V>): Promise<V[]> {
    let value: V;
    try {
      value = await attempt();
    } catch (error) {
      return this.#channel.refuse(error);
    }
    return this.allgather(value);
  }

  /**
   * Awaits the program's own code, which errors call `title` and which may call no collective. If it awaits one that
   * the program has queued behind this, that shows as a stall.
   */
  async callBack<V>(title: string, work: () => Promise<V>): Promise<V> {
    const channel = this.#channel;
    const { watchers, pe } = channel.runtime;
    let running = true;
    channel.watchQueued = (name) => {
      const text = `${name} waits for the callbacks of ${channel.title()}, which must not await a collective`;
      return watchers.until(
        () => !running || undefined,
        () => ({ text, pes: [pe] }),
      );
    };
    try {
      return await asCallback(title, work);
    } finally {
      running = false;
      channel.watchQueued = undefined;
      watchers.recheck();
    }
  }
}

/**
 * Takes the team's next place at the call and holds it through `body`. `check` runs at the call; it returns a text that
 * must be equal on all members ("f32[256]"), or throws for a bad argument. A mismatch or a throw on one member rejects
 * on all, and `body` does not run.
 */
export function collective<T>(
  team: TeamContext,
  name: string,
  check: () => string,
  body: (steps: Steps) => Promise<T>,
): Promise<T> {
  if (team.ended) return Promise.reject(team.ended);
  const channel = Channel.of(team);
  let passed: string;
  try {
    passed = check();
  } catch (error) {
    return channel.call(name, () => channel.refuse(error), 0, 0, 0);
  }
  const run = async () => {
    const label = `${name}(${passed})`;
    channel.note(CODE.named, label);
    channel.passed = passed;
    try {
      await channel.step(CODE.named, 0, Number(BigInt.asUintN(53, Bun.hash.wyhash(label))), () => {});
    } finally {
      channel.passed = undefined;
    }
    return body(new Steps(channel));
  };
  return channel.call(name, run, 0, 0, 0);
}

/** How many collectives this PE has called on a team, and how many of them are over. */
export function collectiveProgress(team: TeamContext): { called: number; over: number } {
  return Channel.of(team).progress;
}

/** Frees the team's native state. Local; call it after the team's last collective. */
export function releaseCollectives(team: TeamContext): void {
  Channel.of(team).release();
}

/** A step of the world's shutdown: sees through the other teams' outstanding collectives that all members have called. */
export async function finishCollectives(steps: Steps, world: TeamContext): Promise<void> {
  const { teams, watchers } = world.runtime;
  const channels = [...teams.values()].filter((team) => team !== world).map((team) => Channel.of(team));
  const isBusy = channels.some(({ progress }) => progress.over < progress.called);
  if ((await steps.allreduce(Number(isBusy))) === 0) return;
  const calls = await steps.allgather(new Map(channels.map(({ team, progress }) => [team.id, progress.called])));
  for (const channel of channels) {
    const { id, worldPes } = channel.team;
    // A member that lacks the team is past its `free`.
    const shared = worldPes.reduce((least, pe) => Math.min(least, calls[pe].get(id) ?? Infinity), Infinity);
    const describe = () => ({ text: `shutdown waits for ${channel.title()}`, pes: [] });
    await watchers.until(() => channel.progress.over >= shared || undefined, describe);
  }
}
