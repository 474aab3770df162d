// Rank 0's roll call. It tells each rank only where its parent in the tree listens, so its work is linear in the ranks.

import { randomUUID } from "node:crypto";
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Channel } from "../channel.ts";
import { type Address, Door, formatAddress } from "./door.ts";
import type { Plan } from "./plan.ts";
import { parentOf } from "./tree.ts";

export interface Hello {
  type: "hello";
  rank: number;
  size: number;
  /** Where this rank listens for its children. */
  port: number;
  /** The last session that this process was part of. */
  previous: string | undefined;
}
export interface Welcome {
  type: "welcome";
  session: string;
  parent: Address;
}
interface Refusal {
  type: "refusal";
  kind: ErrorKind;
  message: string;
  pes: number[];
}
export type ToMaster = Hello | { type: "who" };
export type FromMaster = Welcome | Refusal | { type: "missing"; ranks: number[]; refused: number };

export const toError = ({ kind, message, pes }: Refusal) => new DistributedError(kind, message, { pes });

export class Master {
  readonly session = randomUUID();
  readonly door: Door<ToMaster, FromMaster>;
  readonly #plan: Plan;
  readonly #present = new Map<number, { channel: Channel<ToMaster, FromMaster>; address: Address }>();
  #failure: Refusal | undefined;
  #complete = false;

  constructor(plan: Plan) {
    this.#plan = plan;
    this.door = new Door(plan.secret, (channel) => void this.#serve(channel));
  }

  /** Ends the roll call for all who wait in it. */
  fail(kind: ErrorKind, message: string, pes: number[]): void {
    if (this.#complete) return;
    this.#failure ??= { type: "refusal", kind, message, pes };
    for (const { channel } of this.#present.values()) channel.send(this.#failure);
  }

  async close(): Promise<void> {
    this.door.close();
    const channels = [...this.#present.values()].map(({ channel }) => channel);
    for (const channel of channels) {
      channel.socket.ref();
      channel.close();
    }
    await Promise.all(channels.map((channel) => channel.closed));
  }

  async #serve(channel: Channel<ToMaster, FromMaster>): Promise<void> {
    const hello = await channel.receive();
    // A rank that is already on its next group has come too early, and will call again.
    if (hello?.type !== "hello" || hello.previous === this.session) return channel.close();
    const refusal = this.#failure ?? this.#check(hello);
    if (refusal) {
      channel.send(refusal);
      channel.close();
      return this.fail(refusal.kind, refusal.message, refusal.pes);
    }
    const host = (channel.socket.remoteAddress ?? "").replace(/^::ffff:/, "");
    this.#present.set(hello.rank, { channel, address: { host, port: hello.port } });
    if (this.#present.size === this.#plan.size) this.#welcome();
    while (await channel.receive()) {
      const ranks = [...Array(this.#plan.size).keys()].filter((rank) => !this.#present.has(rank));
      channel.send({ type: "missing", ranks, refused: this.door.refused });
    }
    // A rank that leaves during the roll call may be started again.
    this.#present.delete(hello.rank);
  }

  #check({ rank, size }: Hello): Refusal | undefined {
    const refuse = (message: string): Refusal => ({ type: "refusal", kind: "processGroup", message, pes: [rank] });
    if (size !== this.#plan.size) {
      return refuse(`the world sizes disagree: rank 0 has ${this.#plan.size}, but rank ${rank} has ${size}`);
    }
    if (this.#complete || this.#present.has(rank)) {
      const where = formatAddress(this.#plan.master);
      return refuse(`duplicate rank: two processes came to ${where} as ${formatPes([rank], "rank")}`);
    }
  }

  #welcome(): void {
    this.#complete = true;
    for (const [rank, { channel }] of this.#present) {
      const { address } = this.#present.get(parentOf(rank)) as { address: Address };
      channel.send({ type: "welcome", session: this.session, parent: address });
    }
  }
}
