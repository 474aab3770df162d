import { Queue } from "../base/queue.ts";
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
  /** Whether the messages must settle, or only start. */
  readonly settled: boolean;
  left: number;
}

/** A message that is held or running. */
export interface Ticket {
  readonly from: Arrivals;
  readonly call: number;
  markers: Marker[] | undefined;
}

export interface HeldMessage extends Ticket {
  /** The arguments, as numbers or still encoded. */
  readonly payload: number[] | Uint8Array;
}

/** The receiving end of one name on one team. */
export class Channel {
  handler: Handler | undefined;
  /** Whether its handler, which must not be async, owns the handles that others only borrow. */
  keepsHandles = false;
  /** Whether it has a handler and holds no message, so that one may start as it arrives. */
  ready = false;
  /** Messages that came before their handler was defined, or before this PE passed a barrier. */
  readonly held = new Queue<HeldMessage>();
  readonly title: string;

  constructor(
    readonly team: TeamContext,
    readonly name: string,
  ) {
    this.title = titleOf(name);
  }

  get label(): string {
    return `${this.title} on team "${this.team.name}"`;
  }
}
