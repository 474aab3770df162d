import { asCallback } from "../runtime/callback.ts";
import type { Tally } from "../runtime/team-context.ts";
import { barrier } from "./barrier.ts";
import type { CollectiveQueue, Runner } from "./queue.ts";
import { TeamCollectives } from "./team-collectives.ts";

/** The inner steps of a named collective. Every member takes the same ones, and awaits each before the next. */
export class Steps extends TeamCollectives {
  readonly #queue: CollectiveQueue;
  readonly #inPlace: Runner;

  constructor(queue: CollectiveQueue) {
    const { stepper, team } = queue;
    const inPlace: Runner = {
      call: async (_name, operation, a, b, c) => {
        const { epoch } = team;
        return stepper.yieldIfDue(await stepper.attempt(operation, a, b, c), epoch);
      },
    };
    super(team, inPlace);
    this.#queue = queue;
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
      return this.#queue.stepper.refuse(error);
    }
    return this.allgather(value);
  }

  /**
   * Runs a native task that calls collectives on the Rust `Team`. `start` gets that team's number, and returns the
   * task's, or 0 if it is done. `buffers` are lent to the task.
   */
  native(start: (team: number) => number, buffers?: readonly (ArrayBufferView | undefined)[]): Promise<void> {
    return this.#queue.stepper.runTask(start, buffers);
  }

  /**
   * Awaits the program's own code, which errors call `title` and which may call no collective. If it awaits one that
   * the program has queued behind this, that shows as a stall.
   */
  async callBack<V>(title: string, work: () => Promise<V>): Promise<V> {
    const queue = this.#queue;
    const { watchers, pe } = queue.team.runtime;
    let running = true;
    queue.watchQueued = (name) => {
      const text = `${name} waits for the callbacks of ${queue.stepper.title()}, which must not await a collective`;
      return watchers.until(
        () => !running || undefined,
        () => ({ text, pes: [pe] }),
      );
    };
    try {
      return await asCallback(title, work);
    } finally {
      running = false;
      queue.watchQueued = undefined;
      watchers.recheck();
    }
  }
}
