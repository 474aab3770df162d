// The receiving end of active messages: the entries of the handler table, and the records that refer to them.
import type { AsyncResource } from "node:async_hooks";
import type { TeamContext } from "../runtime/team-context.ts";
import { type Barrier, isPassed } from "./barrier-order.ts";

export type HandlerFunction = (...args: unknown[]) => unknown;

/** The prefix of the names of the runtime's own handlers. The rest of such a name is what errors call the handler. */
export const INTERNAL = "\0";

/** What errors call a handler: `the handler "ping"`, or `the reduction "gcd"`. */
export function titleOf(name: string): string {
  return name.startsWith(INTERNAL) ? name.slice(1) : `the handler ${JSON.stringify(name)}`;
}

/** A few sends that run before any more may start, to show what their handler sends after an `await`. */
export class Trial {
  running = 0;
  /** Whether it has all its sends, and so holds back the next. */
  full = false;
  heldMs = 0;
}

/** The throttle's account of one handler's unsettled sends. */
export class Load {
  bytes = 0;
  /** Undefined once the throttle has seen what this handler sends. */
  trial: Trial | undefined = new Trial();
  /** The bytes that this handler may have running, whatever other handlers hold. */
  allowance = 1 << 20;
  /** Whether a send has settled since the throttle's last check. */
  progressed = false;
  /** For how long no send has settled. */
  stillMs = 0;
  /** The oldest send at a standstill. The allowance is infinite until that send settles. */
  blocker: Invocation | undefined;
}

/** This PE's handler for one name on one team. A message that comes before the definition makes the entry too. */
export class LocalHandler {
  run: HandlerFunction | undefined;
  /** Whether it owns the handles in its arguments, where other handlers borrow them. It must then not be async. */
  keepsHandles = false;
  /** Whether it is defined and has no deferred messages, so that a new message may start as it arrives. */
  ready = false;
  readonly load = new Load();
  readonly title: string;
  /** The name under which it runs as a callback of the program. The runtime's own handlers have none. */
  readonly callback: string | undefined;
  /** The async context of its calls, from the first one on. */
  scope: AsyncResource | undefined;

  constructor(
    readonly team: TeamContext,
    readonly name: string,
  ) {
    this.title = titleOf(name);
    this.callback = name.startsWith(INTERNAL) ? undefined : this.title;
  }

  get label(): string {
    return `${this.title} on team "${this.team.name}"`;
  }
}

/** What one of a sender's ids stands for here: a handler, a task group, and the barriers that the sender had passed. */
export class Binding {
  #past = false;

  /** `source` is the sender's world PE. */
  constructor(
    readonly handler: LocalHandler,
    readonly source: number,
    readonly group: number,
    private readonly barriers: readonly Barrier[],
  ) {}

  /** Whether this PE has passed those barriers too. */
  isPastBarriers(): boolean {
    return this.#past || this.#hasCaughtUp();
  }

  #hasCaughtUp(): boolean {
    this.#past = this.barriers.every(isPassed);
    return this.#past;
  }
}

/** A message whose handler has started and not settled. */
export interface Invocation {
  readonly from: Binding;
  readonly isSend: boolean;
  /** The memory that the message and its handler take. */
  readonly bytes: number;
  /** The memory of what it has sent, or may yet. That stays on this PE until the flush that it awaits is answered. */
  readonly relayedBytes: number;
  readonly trial: Trial | undefined;
}
