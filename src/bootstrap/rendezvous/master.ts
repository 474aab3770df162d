// Rank 0's side of the rendezvous. It tells each rank only where its parent in the tree listens, so its work is O(P).

import { formatPes } from "../../base/format.ts";
import { complain } from "../exit.ts";
import { identityDifference } from "../identity.ts";
import type { Channel } from "./channel.ts";
import { Listener } from "./handshake.ts";
import { type Address, formatAddress, type Message } from "./messages.ts";
import type { Plan } from "./plan.ts";
import { parentOf } from "./tree-store.ts";

type Hello = Message<"hello">;
type Refusal = Message<"refusal">;

/** When a rank's process started, in milliseconds since this one did. */
const startOf = ({ ageMs }: Hello): number => process.uptime() * 1000 - ageMs;

export class Master {
  readonly listener: Listener;
  readonly #session = crypto.randomUUID();
  readonly #present = new Map<number, { channel: Channel; address: Address; start: number }>();
  #failure: Refusal | undefined;
  /** Once every rank has come: when that was, and when the last of their processes had started. */
  #formed: { at: number; lastStart: number } | undefined;
  /** Whether any duplicate since then was a rank 0, and whether any started at about the time of this job. */
  readonly #duplicates = { rank0: false, contemporary: false };
  readonly #mixed = Promise.withResolvers<string>();
  /** Resolves to a reason if the group has formed, but may hold another job's ranks. */
  readonly mixed: Promise<string> = this.#mixed.promise;

  constructor(private readonly plan: Plan) {
    this.listener = new Listener(plan.secret, (channel) => void this.#serve(channel));
  }

  /** Ends the rendezvous for the ranks that wait in it, and for those that come later. */
  fail(refusal: Refusal): void {
    if (this.#formed) return;
    this.#failure ??= refusal;
    for (const { channel } of this.#present.values()) channel.send(this.#failure);
  }

  async close(): Promise<void> {
    this.listener.close();
    await Promise.all(this.#present.values().map(({ channel }) => channel.close()));
  }

  async #serve(channel: Channel): Promise<void> {
    const hello = await channel.receive();
    if (hello?.type !== "hello" || hello.rank >= hello.size) return channel.close();
    // A rank that is already on its next group has come too early, and will connect again.
    if (hello.previous === this.#session) return channel.close();
    const foreign = this.#checkIdentity(hello);
    const refusal = foreign ?? this.#failure ?? this.#checkRank(hello);
    if (refusal) {
      channel.send(refusal);
      channel.close();
      if (foreign) complain(`rank 0 refused a process, and goes on without it: ${refusal.message}`);
      else if (this.#formed) this.#judgeDuplicate(hello, this.#formed);
      else this.fail(refusal);
      return;
    }
    const host = channel.socket.remoteAddress?.replace(/^::ffff:/, "");
    // A connection that has been reset has no address.
    if (!host) return channel.close();
    this.#present.set(hello.rank, { channel, address: { host, port: hello.port }, start: startOf(hello) });
    if (this.#present.size === this.plan.size) this.#welcome();
    while (await channel.receive()) {
      const ranks = [...Array(this.plan.size).keys()].filter((rank) => !this.#present.has(rank));
      channel.send({ type: "missing", ranks, rejected: this.listener.rejected });
    }
    // A rank that leaves before the group has formed may be started again.
    this.#present.delete(hello.rank);
  }

  #checkIdentity({ rank, identity }: Hello): Refusal | undefined {
    const difference = identityDifference(this.plan.identity, identity);
    if (!difference) return undefined;
    const pair = `rank 0 at ${formatAddress(this.plan.master)} and ${rank === 0 ? "a second rank 0" : `rank ${rank}`}`;
    const message = `${pair} belong to different jobs: ${difference} If they are two, give each its own MASTER_PORT.`;
    return { type: "refusal", kind: "configuration", message, pes: [rank] };
  }

  #checkRank({ rank, size }: Hello): Refusal | undefined {
    const refuse = (message: string): Refusal => ({ type: "refusal", kind: "processGroup", message, pes: [rank] });
    if (size !== this.plan.size) {
      return refuse(`the world sizes disagree: rank 0 has ${this.plan.size}, but rank ${rank} has ${size}`);
    }
    if (this.#formed || this.#present.has(rank)) {
      const where = formatAddress(this.plan.master);
      return refuse(`duplicate rank: two processes came to ${where} as ${formatPes([rank], "rank")}`);
    }
  }

  /**
   * Two runs of one command have one identity, so only start times tell whose ranks formed the group. Once a second
   * rank 0 has come, the group may be mixed if any duplicate was running when it formed, or if a member started nearer
   * in time to that rank 0 than to this one. A command that is repeated later by mistake leaves a running job alone.
   */
  #judgeDuplicate(duplicate: Hello, { at, lastStart }: { at: number; lastStart: number }): void {
    const news = `a second rank 0 of the same job came to ${formatAddress(this.plan.master)}`;
    const advice = "Give each job its own MASTER_PORT.";
    const [seen, start] = [this.#duplicates, startOf(duplicate)];
    seen.rank0 ||= duplicate.rank === 0;
    // `lastStart` is also the last member's distance from this process, which started at time 0.
    seen.contemporary ||= start <= at || (duplicate.rank === 0 && start - lastStart <= lastStart);
    if (seen.rank0 && seen.contemporary) {
      this.#mixed.resolve(`${news}, and some ranks of this group may be its own. ${advice}`);
    } else if (duplicate.rank === 0) complain(`${news}, and was refused. ${advice}`);
  }

  #welcome(): void {
    const lastStart = this.#present.values().reduce((last, { start }) => Math.max(last, start), 0);
    this.#formed = { at: process.uptime() * 1000, lastStart };
    for (const [rank, { channel }] of this.#present) {
      const { address } = this.#present.get(parentOf(rank)) as { address: Address };
      channel.send({ type: "welcome", session: this.#session, parent: address });
    }
  }
}
