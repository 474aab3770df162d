// Rank 0's roll call. It tells each rank only where its parent in the tree listens, so its work is linear in the ranks.

import { randomUUID } from "node:crypto";
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Channel } from "../channel.ts";
import { complain } from "../exit.ts";
import { identityDifference, type JobIdentity } from "../identity.ts";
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
  identity: JobIdentity;
  /** How long ago its process started. */
  ageMs: number;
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

export function helloOf({ rank, size, identity }: Plan, port: number, previous: string | undefined): Hello {
  return { type: "hello", rank, size, port, previous, identity, ageMs: process.uptime() * 1000 };
}

/** When a caller's process started, on this one's clock. */
const startOf = ({ ageMs }: Hello): number => process.uptime() * 1000 - ageMs;

export class Master {
  readonly session = randomUUID();
  readonly door: Door<ToMaster, FromMaster>;
  readonly #plan: Plan;
  readonly #present = new Map<number, { channel: Channel<ToMaster, FromMaster>; address: Address; start: number }>();
  #failure: Refusal | undefined;
  /** Once every rank has come: when that was, and when the last of their processes had started. */
  #formed: { at: number; lastStart: number } | undefined;
  /** What the duplicates that came after that have shown. */
  readonly #rivals = { rank0: false, contemporary: false };
  readonly #doubt = Promise.withResolvers<string>();

  constructor(plan: Plan) {
    this.#plan = plan;
    this.door = new Door(plan.secret, (channel) => void this.#serve(channel));
  }

  /** Resolves to a reason if the group has formed, but may hold another job's ranks. */
  get doubted(): Promise<string> {
    return this.#doubt.promise;
  }

  /** Ends the roll call for all who wait in it. */
  fail(kind: ErrorKind, message: string, pes: number[]): void {
    if (this.#formed) return;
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
    const stranger = this.#checkIdentity(hello);
    const refusal = stranger ?? this.#failure ?? this.#check(hello);
    if (refusal) {
      channel.send(refusal);
      channel.close();
      if (stranger) complain(`rank 0 refused a process, and goes on without it: ${refusal.message}`);
      else if (this.#formed) this.#weighRival(hello, this.#formed);
      else this.fail(refusal.kind, refusal.message, refusal.pes);
      return;
    }
    const host = (channel.socket.remoteAddress ?? "").replace(/^::ffff:/, "");
    this.#present.set(hello.rank, { channel, address: { host, port: hello.port }, start: startOf(hello) });
    if (this.#present.size === this.#plan.size) this.#welcome();
    while (await channel.receive()) {
      const ranks = [...Array(this.#plan.size).keys()].filter((rank) => !this.#present.has(rank));
      channel.send({ type: "missing", ranks, refused: this.door.refused });
    }
    // A rank that leaves during the roll call may be started again.
    this.#present.delete(hello.rank);
  }

  #checkIdentity({ rank, identity }: Hello): Refusal | undefined {
    const difference = identityDifference(this.#plan.identity, identity);
    if (!difference) return undefined;
    const pair = `rank 0 at ${formatAddress(this.#plan.master)} and ${rank === 0 ? "a second rank 0" : `rank ${rank}`}`;
    const message = `${pair} belong to different jobs: ${difference} If they are two, give each its own MASTER_PORT.`;
    return { type: "refusal", kind: "configuration", message, pes: [rank] };
  }

  /**
   * Two runs of one command have one identity, so only the times tell whose ranks formed the group. Once a second
   * rank 0 has come, the group is in doubt if any duplicate was running when it formed, or if a member started nearer
   * in time to that rank 0 than to this one. A command that is repeated later by mistake leaves a running job alone.
   */
  #weighRival(rival: Hello, { at, lastStart }: { at: number; lastStart: number }): void {
    const news = `a second rank 0 of the same job came to ${formatAddress(this.#plan.master)}`;
    const advice = "Give each job its own MASTER_PORT.";
    const [rivals, start] = [this.#rivals, startOf(rival)];
    rivals.rank0 ||= rival.rank === 0;
    // This process started at time 0.
    rivals.contemporary ||= start <= at || (rival.rank === 0 && start - lastStart <= lastStart);
    if (rivals.rank0 && rivals.contemporary) {
      this.#doubt.resolve(`${news}, and some ranks of this group may be its own. ${advice}`);
    } else if (rival.rank === 0) complain(`${news}, and was refused. ${advice}`);
  }

  #check({ rank, size }: Hello): Refusal | undefined {
    const refuse = (message: string): Refusal => ({ type: "refusal", kind: "processGroup", message, pes: [rank] });
    if (size !== this.#plan.size) {
      return refuse(`the world sizes disagree: rank 0 has ${this.#plan.size}, but rank ${rank} has ${size}`);
    }
    if (this.#formed || this.#present.has(rank)) {
      const where = formatAddress(this.#plan.master);
      return refuse(`duplicate rank: two processes came to ${where} as ${formatPes([rank], "rank")}`);
    }
  }

  #welcome(): void {
    const lastStart = this.#present.values().reduce((last, { start }) => Math.max(last, start), 0);
    this.#formed = { at: process.uptime() * 1000, lastStart };
    for (const [rank, { channel }] of this.#present) {
      const { address } = this.#present.get(parentOf(rank)) as { address: Address };
      channel.send({ type: "welcome", session: this.session, parent: address });
    }
  }
}
