// The bootstrap's exchanges, over a tree in which no rank serves more than a few others.

import { DistributedError } from "../../base/errors.ts";
import type { Bootstrap, MeetingLimits } from "../bootstrap.ts";
import type { Channel } from "../channel.ts";
import { complain, failureStatus } from "../exit.ts";
import { timeoutOf } from "./plan.ts";

const FAN_OUT = 4;

export const parentOf = (rank: number): number => Math.max(0, Math.floor((rank - 1) / FAN_OUT));

export function childrenOf(rank: number, size: number): number[] {
  return Array.from({ length: FAN_OUT }, (_, child) => rank * FAN_OUT + child + 1).filter((child) => child < size);
}

type Cards = Record<number, string>;
export type TreeMessage =
  | { type: "child"; rank: number }
  | { type: "cards"; cards: Cards }
  | { type: "lost"; rank: number; message: string }
  | { type: "abort"; reason: string; exitCode: number };
export type Link = Channel<TreeMessage, TreeMessage>;

export class TreeBootstrap implements Bootstrap {
  readonly pe: number;
  readonly size: number;
  readonly #links: Map<number, Link>;
  #timeoutMs: number;
  readonly #release: () => Promise<void>;
  readonly #failure = Promise.withResolvers<never>();
  #failed = false;

  /** `links` holds this rank's parent and children. `release` frees whatever else the rendezvous holds. */
  constructor(pe: number, size: number, links: Map<number, Link>, timeoutMs: number, release: () => Promise<void>) {
    this.pe = pe;
    this.size = size;
    this.#links = links;
    this.#timeoutMs = timeoutMs;
    this.#release = release;
    this.#failure.promise.catch(() => {});
    for (const link of links.values()) {
      link.socket.unref();
      link.intercept = (message) => this.#urgent(message);
    }
  }

  setLimits(limits: MeetingLimits): void {
    this.#timeoutMs = timeoutOf(limits);
  }

  async allgather(card: Uint8Array): Promise<Uint8Array[]> {
    const children = childrenOf(this.pe, this.size);
    let cards: Cards = { [this.pe]: card.toBase64() };
    Object.assign(cards, ...(await Promise.all(children.map((child) => this.#cardsFrom(child)))));
    if (this.pe > 0) {
      this.#links.get(parentOf(this.pe))?.send({ type: "cards", cards });
      cards = await this.#cardsFrom(parentOf(this.pe));
    }
    for (const child of children) this.#links.get(child)?.send({ type: "cards", cards });
    return Array.from({ length: this.size }, (_, rank) => Uint8Array.fromBase64(cards[rank]));
  }

  async barrier(): Promise<void> {
    await this.allgather(new Uint8Array());
  }

  async close(): Promise<void> {
    await this.#release();
    for (const link of this.#links.values()) {
      link.socket.ref();
      link.close();
    }
    await Promise.all([...this.#links.values()].map((link) => link.closed));
  }

  abort(reason: string, exitCode: number): never {
    return this.#end(`PE ${this.pe} aborted the job: ${reason}`, failureStatus(exitCode));
  }

  #end(reason: string, exitCode: number): never {
    for (const link of this.#links.values()) link.send({ type: "abort", reason, exitCode });
    complain(reason);
    process.exit(exitCode);
  }

  #urgent(message: TreeMessage): boolean {
    if (message.type === "abort") this.#end(message.reason, message.exitCode);
    if (message.type === "lost") this.#lose(message.rank, message.message);
    return message.type === "lost";
  }

  #lose(rank: number, message: string): void {
    if (this.#failed) return;
    this.#failed = true;
    for (const link of this.#links.values()) link.send({ type: "lost", rank, message });
    this.#failure.reject(new DistributedError("network", message, { pes: [rank] }));
  }

  async #cardsFrom(rank: number): Promise<Cards> {
    const silent = `rank ${rank} gave no answer for ${this.#timeoutMs / 1000} s while the ranks exchanged addresses`;
    const timer = setTimeout(() => this.#lose(rank, silent), this.#timeoutMs);
    try {
      const message = await Promise.race([this.#links.get(rank)?.receive(), this.#failure.promise]);
      if (message?.type === "cards") return message.cards;
      if (message) this.#urgent(message);
      this.#lose(rank, `rank ${rank} was lost while the ranks exchanged addresses`);
      return await this.#failure.promise;
    } finally {
      clearTimeout(timer);
    }
  }
}
