import { DistributedError } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import type { BarrierHooks, TeamContext } from "../runtime/team-context.ts";
import type { Dispatcher } from "./dispatcher.ts";
import { type HandlerFunction, LocalHandler } from "./local-handler.ts";
import { RemoteHandler } from "./remote-handler.ts";
import type { Sender, TeamSender } from "./sender.ts";
import { NO_GROUP } from "./wire.ts";

const MAX_NAME_LENGTH = 1024;

/** One team's handler table, and its messages' part in the team's barriers. */
export class TeamMessages implements BarrierHooks {
  readonly sends: TeamSender;
  readonly #team: TeamContext;
  readonly #dispatcher: Dispatcher;
  readonly #handlers = new Map<string, LocalHandler>();
  /** The generation that began with the barrier's latest round. */
  #roundGeneration = 0;

  constructor(team: TeamContext, sender: Sender, dispatcher: Dispatcher) {
    this.sends = sender.addTeam(team);
    this.#team = team;
    this.#dispatcher = dispatcher;
    team.barrierHooks = this;
  }

  /** The table's entry for a name, whether or not that is defined yet. */
  entry(name: string): LocalHandler {
    return this.#handlers.getOrInsertComputed(name, () => new LocalHandler(this.#team, name));
  }

  define(name: string, run: HandlerFunction): RemoteHandler {
    if (typeof name !== "string" || name.length > MAX_NAME_LENGTH) {
      const text = `a message's name must be a string of at most ${MAX_NAME_LENGTH} characters, but is ${show(name)}`;
      throw new DistributedError("configuration", text);
    }
    const handler = this.entry(name);
    if (typeof run !== "function" || handler.run) {
      const problem = handler.run ? "is defined already" : `must be a function, but is ${show(run)}`;
      throw new DistributedError("configuration", `${handler.label} ${problem}`);
    }
    const { deferred } = this.#dispatcher;
    handler.run = run;
    handler.ready = !deferred.has(handler);
    deferred.reconsider();
    const remote = new RemoteHandler(this.sends, name, NO_GROUP);
    this.#team.onEnd(() => {
      remote.release();
      // Peers' bindings keep the entry until their ids are reused, and must not keep what the function closes over.
      handler.run = undefined;
      handler.ready = false;
    });
    return remote;
  }

  entered(): void {
    this.#dispatcher.deferred.reconsider();
  }

  roundBegins(): void {
    this.#roundGeneration = this.sends.sender.outboxes.nextGeneration();
  }

  /** A later flush must not wait for a busy PE on account of messages that this barrier saw finish. */
  passed(): void {
    const { unflushed, sender } = this.sends;
    if (!unflushed.hasTargets) return;
    unflushed.forgetBefore(this.#roundGeneration);
    sender.renewAllowance();
  }

  describeUnfinished(): string {
    const running = new Set(this.#dispatcher.throttle.running.values().map(({ from }) => from.handler));
    const handlers = [...running].filter(({ team }) => team === this.#team);
    const names = handlers.filter(({ callback }) => callback).map(({ name }) => JSON.stringify(name));
    const called = this.#team.worldPes.filter((worldPe) => this.sends.callsTo[worldPe] > 0);
    const parts = [
      names.length > 0 && `this PE's handlers ${names.join(", ")} to settle`,
      ...handlers.filter(({ callback }) => !callback).map(({ title }) => title),
      called.length > 0 && `replies from ${formatPes(called)}`,
    ];
    return parts.filter(Boolean).join(", and for ") || "a Darc's onDrop to settle";
  }
}
