import { Steps } from "../collectives/index.ts";
import { CollectiveQueue } from "../collectives/queue.ts";
import type { TeamContext } from "../runtime/team-context.ts";

/** How many collectives this worker has called on a team. */
export const calledOn = (team: TeamContext): number => CollectiveQueue.of(team).progress.called;

/**
 * Makes the program's later collectives on a team wait, while this worker runs others ahead of them. A worker that has
 * left a step needs that, or what it calls after the loop would be matched with what the others call in the step.
 */
export class HeldTeam {
  /** How many collectives come before those that wait. */
  called: number;
  readonly #queue: CollectiveQueue;
  readonly #released = Promise.withResolvers<void>();
  /** Resolves when the next collective may run. */
  #turn: Promise<unknown>;

  constructor(team: TeamContext) {
    const queue = CollectiveQueue.of(team);
    this.#queue = queue;
    this.called = calledOn(team);
    this.#turn = new Promise((begin) => {
      const hold = () => {
        // The hold is not a collective, so it must not use up a sequence number.
        begin(queue.stepper.sequence--);
        return this.#released.promise;
      };
      // If the team has ended, each `run` says so.
      queue.call("the end of a step coordinator's loop", hold, 0, 0, 0).catch(begin);
    });
  }

  /** Runs the team's next collective: `work` calls it on `steps`. */
  run<T>(name: string, work: (steps: Steps) => Promise<T>): Promise<T> {
    const queue = this.#queue;
    this.called++;
    const result = this.#turn.then(() => {
      queue.stepper.name = name;
      queue.stepper.sequence++;
      return work(new Steps(queue));
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  release(): void {
    this.#turn.then(() => this.#released.resolve());
  }
}
