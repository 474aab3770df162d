import type { TeamContext } from "../runtime/team-context.ts";
import { type Barrier, isPassed } from "./barrier-order.ts";

export type Handler = (...args: unknown[]) => unknown;

/** Begins the name of each of the runtime's own messages. The rest is what errors call its handler. */
export const OWN = "\0";

/** `the handler "ping"`, or `the reduction "gcd"`. */
export function titleOf(name: string): string {
  return name.startsWith(OWN) ? name.slice(1) : `the handler ${JSON.stringify(name)}`;
}

/** Where a sender's route leads. */
export class Arrivals {
  #past = false;

  /** `source` is a world PE, which had passed `barriers`. */
  constructor(
    readonly channel: Channel,
    readonly source: number,
    readonly group: number,
    private readonly barriers: readonly Barrier[],
  ) {}

  /** Whether this PE has passed the barriers that the sender had. */
  isPastBarriers(): boolean {
    return this.#past || this.#hasCaughtUp();
  }

  #hasCaughtUp(): boolean {
    this.#past = this.barriers.every(isPassed);
    return this.#past;
  }
}

/** A flush or wait of the sender's, answered when `left` messages have passed. */
export interface Marker {
  readonly source: number;
  readonly call: number;
  left: number;
}

/** A message that is held or running. */
export interface Ticket {
  readonly from: Arrivals;
  readonly call: number;
  markers: Marker[] | undefined;
}

/** The async handlers of one channel's sends, as the throttle counts them. */
export class Load {
  bytes = 0;
  /** What it may have running whatever other channels hold. */
  allowance = 1 << 20;
  /** Whether one has settled since the throttle's last check, and for how long none has. */
  moved = false;
  stillMs = 0;
  /** After a standstill, the oldest. The channel has no bound until that settles. */
  blocker: Ticket | undefined;
}

/** The receiving end of one name on one team. */
export class Channel {
  handler: Handler | undefined;
  /** Whether its handler, which must not be async, owns the handles that others only borrow. */
  keepsHandles = false;
  /** Whether it has a handler and holds no message, so that one may start as it arrives. */
  ready = false;
  readonly load = new Load();
  readonly title: string;
  /** Its title, unless its handler is the runtime's own. */
  readonly callback: string | undefined;

  constructor(
    readonly team: TeamContext,
    readonly name: string,
  ) {
    this.title = titleOf(name);
    this.callback = name.startsWith(OWN) ? undefined : this.title;
  }

  get label(): string {
    return `${this.title} on team "${this.team.name}"`;
  }
}
