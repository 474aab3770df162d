// The store of ranks that met at MASTER_ADDR. Its fence is a gather up a 4-ary tree and a broadcast down it, which
// takes 2·log₄P steps and has no rank serve more than four others.

import { DistributedError } from "../../base/errors.ts";
import { complain } from "../exit.ts";
import { CollectingStore, type Contribution, type Store } from "../store.ts";
import type { Channel } from "./channel.ts";
import type { Message } from "./messages.ts";
import { DEFAULT_TIMEOUT_MS } from "./plan.ts";

const FAN_OUT = 4;

export const parentOf = (rank: number): number => Math.max(0, Math.floor((rank - 1) / FAN_OUT));

export function childrenOf(rank: number, size: number): number[] {
  return Array.from({ length: FAN_OUT }, (_, child) => rank * FAN_OUT + child + 1).filter((child) => child < size);
}

type ByRank = Record<number, Contribution>;

export class TreeStore extends CollectingStore implements Store {
  readonly defaultTimeoutMs = DEFAULT_TIMEOUT_MS;
  /** The neighbours for whose messages the current fence waits. */
  readonly #awaited = new Set<number>();
  #failed = false;
  readonly #failure = Promise.withResolvers<never>();

  /** `links` holds this rank's parent and children, by rank. */
  constructor(
    pe: number,
    size: number,
    private readonly links: ReadonlyMap<number, Channel>,
    readonly close?: () => Promise<void>,
  ) {
    super(pe, size);
    this.#failure.promise.catch(() => {});
    for (const link of links.values()) {
      link.socket.unref();
      link.intercept = (message) => this.#takeFailure(message);
    }
  }

  protected async collect(own: Contribution): Promise<ByRank> {
    const children = childrenOf(this.pe, this.size);
    let byRank: ByRank = { [this.pe]: own };
    for (const part of await Promise.all(children.map((child) => this.#receiveFrom(child))))
      byRank = { ...byRank, ...part };
    if (this.pe > 0) {
      this.links.get(parentOf(this.pe))?.send({ type: "contributions", byRank });
      byRank = await this.#receiveFrom(parentOf(this.pe));
    }
    for (const child of children) this.links.get(child)?.send({ type: "contributions", byRank });
    return byRank;
  }

  timeOut(limitMs: number): void {
    for (const rank of this.#awaited) {
      this.#lose(rank, `rank ${rank} gave no answer for ${limitMs / 1000} s while the ranks exchanged addresses`);
    }
  }

  abort(cause: string, exitCode: number): void {
    this.#spreadAbort({ type: "abort", reason: `PE ${this.pe} ${cause}`, exitCode });
  }

  #spreadAbort(message: Message<"abort">): void {
    for (const link of this.links.values()) link.send(message);
    complain(message.reason);
  }

  /** Acts on a neighbour's report of an abort or a loss, and returns whether the message was one. */
  #takeFailure(message: Message): boolean {
    if (message.type === "abort") {
      this.#spreadAbort(message);
      process.exit(message.exitCode);
    }
    if (message.type === "lost") this.#lose(message.rank, message.message);
    return message.type === "lost";
  }

  /** Fails this fence and every later one, here and on all the ranks that can still be reached. */
  #lose(rank: number, message: string): void {
    if (this.#failed) return;
    this.#failed = true;
    for (const link of this.links.values()) link.send({ type: "lost", rank, message });
    this.#failure.reject(new DistributedError("network", message, { pes: [rank] }));
  }

  async #receiveFrom(rank: number): Promise<ByRank> {
    this.#awaited.add(rank);
    const message = await Promise.race([this.links.get(rank)?.receive(), this.#failure.promise]);
    this.#awaited.delete(rank);
    if (message?.type === "contributions") return message.byRank;
    // A report that came before the constructor ran was not intercepted.
    if (message) this.#takeFailure(message);
    this.#lose(rank, `rank ${rank} was lost while the ranks exchanged addresses`);
    return this.#failure.promise;
  }
}
