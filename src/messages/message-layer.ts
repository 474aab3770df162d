import { DistributedError } from "../base/errors.ts";
import type { Arrival } from "../codec/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { type TeamContext, teamsOf } from "../runtime/team-context.ts";
import { Dispatcher } from "./dispatcher.ts";
import { type HandlerFunction, INTERNAL } from "./local-handler.ts";
import type { RemoteHandler } from "./remote-handler.ts";
import { Sender } from "./sender.ts";
import { TeamMessages } from "./team-messages.ts";

const layers = new WeakMap<Runtime, MessageLayer>();
/** A process has one world open at a time, and the handles that arrive belong to it. */
let openRuntime: Runtime | undefined;

/** The active messages of one world: joins the sending side, the receiving side and the progress engine. */
export class MessageLayer {
  readonly sender: Sender;
  readonly dispatcher: Dispatcher;

  constructor(runtime: Runtime) {
    this.sender = new Sender(runtime);
    this.dispatcher = new Dispatcher(this.sender, (team, name) => messagesOf(team).entry(name));
    layers.set(runtime, this);
    openRuntime = runtime;
    runtime.progress.receiver = this.dispatcher;
    runtime.onBarrier = () => {
      this.sender.outboxes.nextGeneration();
      this.dispatcher.deferred.reconsider();
    };
    runtime.onEnd(() => {
      openRuntime = undefined;
    });
  }

  static of(runtime: Runtime): MessageLayer {
    return layers.get(runtime) as MessageLayer;
  }

  /** How many handlers have started here. */
  get messagesReceived(): number {
    return this.dispatcher.invoker.started;
  }
}

/** Made at the team's first message, so that the barriers of a team without any cost nothing more. */
export function messagesOf(team: TeamContext): TeamMessages {
  team.assertLive();
  if (team.barrierHooks) return team.barrierHooks as TeamMessages;
  const { sender, dispatcher } = MessageLayer.of(team.runtime);
  return new TeamMessages(team, sender, dispatcher);
}

/** Defines a handler of the runtime's own, which the throttle never holds back. `title` is what errors call it. */
export function defineInternal(team: TeamContext, title: string, run: (...args: never[]) => unknown): RemoteHandler {
  return messagesOf(team).define(INTERNAL + title, run as HandlerFunction);
}

/** The team that a handle in a message names. */
export function teamOfHandle(id: number, { source }: Arrival): TeamContext {
  const team = openRuntime && teamsOf(openRuntime).get(id);
  if (team) return team;
  const text = `PE ${source} sent PE ${openRuntime?.pe} a handle on a team that it has freed, or is not in`;
  throw new DistributedError("topology", text, { pes: [source] });
}
