import { Queue } from "../base/queue.ts";
import type { TeamContext } from "../runtime/team-context.ts";

export type Handler = (...args: unknown[]) => unknown;

/** Where a sender's route leads. */
export interface Arrivals {
  readonly channel: Channel;
  /** A world PE. */
  readonly source: number;
  readonly epoch: number;
  readonly group: number;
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
  /** Whether it has a handler and holds no message, so that one may start as it arrives. */
  ready = false;
  /** Messages that came before their handler was defined, or before this PE passed a barrier. */
  readonly held = new Queue<HeldMessage>();

  constructor(
    readonly team: TeamContext,
    readonly name: string,
  ) {}

  get label(): string {
    return `${JSON.stringify(this.name)} on team "${this.team.name}"`;
  }
}
