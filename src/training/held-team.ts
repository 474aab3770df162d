import { Channel } from "../collectives/channel.ts";
import { Steps } from "../collectives/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";

/** How many collectives this worker has called on a team. */
export const calledOn = (team: TeamContext): number => Channel.of(team).progress.called;

/**
 * Makes the program's later collectives on a team wait, while this worker runs others ahead of them. A worker that has
 * left a step needs that, or what it calls after the loop would be matched with what the others call in the step.
 */
export class HeldTeam {
  /** How many collectives come before those that wait. */
  called: number;
  readonly #channel: Channel;
  readonly #released = Promise.withResolvers<void>();
  /** Resolves when the next collective may run. */
  #turn: Promise<unknown>;

  constructor(team: TeamContext) {
    const channel = Channel.of(team);
    this.#channel = channel;
    this.called = calledOn(team);
    this.#turn = new Promise((begin) => {
      const hold = () => {
        // The hold is no collective, so it gives its number back.
        begin(channel.sequence--);
        return this.#released.promise;
      };
      // If the team has ended, each `run` says so.
      channel.call("the end of a step coordinator's loop", hold, 0, 0, 0).catch(begin);
    });
  }

  /** Runs the team's next collective: `work` calls it on `steps`. */
  run<T>(name: string, work: (steps: Steps) => Promise<T>): Promise<T> {
    const channel = this.#channel;
    this.called++;
    const result = this.#turn.then(() => {
      channel.name = name;
      channel.sequence++;
      return work(new Steps(channel));
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  release(): void {
    this.#turn.then(() => this.#released.resolve());
  }
}
