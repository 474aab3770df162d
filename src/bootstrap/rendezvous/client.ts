// Each rank's side of the rendezvous, rank 0's included: it registers with rank 0, and waits until all ranks have.

import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import { StallTimer } from "../../runtime/stalls.ts";
import { complain } from "../exit.ts";
import { findMaster } from "./agent-store.ts";
import type { Channel } from "./channel.ts";
import { connect } from "./handshake.ts";
import type { Master } from "./master.ts";
import { type Address, formatAddress, type Message } from "./messages.ts";
import { isLoopback, type Plan } from "./plan.ts";

/** How long rank 0 gets, once the time is up, to say who is missing. */
const LAST_REPLY_MS = 2000;

export const toError = ({ kind, message, pes }: Message<"refusal">) => new DistributedError(kind, message, { pes });

export class RendezvousClient {
  readonly #started = performance.now();
  /** Set while this rank is registered. */
  #channel: Channel | undefined;

  /** `introduce` is told the address from which this host reaches rank 0. `own` is given on rank 0. */
  constructor(
    private readonly plan: Plan,
    private readonly introduce: (host: string) => Promise<Message<"hello">>,
    private readonly own?: { master: Master; address: Address },
  ) {}

  get #remainingMs(): number {
    return Math.max(this.#started + this.plan.timeoutMs - performance.now(), 0);
  }

  /** Connects to rank 0 until it answers, and resolves once every rank has come. */
  async register(): Promise<Message<"welcome">> {
    const warn = (): void => {
      if (this.own) this.#channel?.send({ type: "whoIsMissing" });
      else if (!this.#channel) this.#warn(this.#absence([0], 0));
    };
    const timer = new StallTimer(this.plan.rank, { stallWarningMs: this.plan.stallWarningMs, timeoutMs: Infinity });
    timer.watch({ warn, repeats: true });
    try {
      for (let pauseMs = 5; this.#remainingMs > 0; pauseMs = Math.min(2 * pauseMs, 250)) {
        const address = this.own?.address ?? (await this.#locateMaster());
        const welcome = address && (await this.#attempt(address));
        if (welcome) return welcome;
        await Bun.sleep(Math.min(pauseMs, this.#remainingMs));
      }
      throw new DistributedError("communication", this.#absence([0], 0), { pes: [0] });
    } finally {
      timer.close();
    }
  }

  /** Resolves to undefined if rank 0 is not there, or closes the connection. */
  async #attempt(address: Address): Promise<Message<"welcome"> | undefined> {
    const channel = await connect(address, this.plan.secret, this.#remainingMs);
    if (channel === "absent") return undefined;
    if (typeof channel === "string") {
      const where = `rank 0 at ${formatAddress(address)}`;
      const advice =
        "Choose another MASTER_PORT or, if the job is to span users, give all its ranks one PHYLLO_SECRET.";
      const secretDiffers = channel === "another secret";
      const message = secretDiffers
        ? `PHYLLO_SECRET differs from that of ${where}`
        : `${where} belongs to another user. ${advice}`;
      throw new DistributedError("configuration", message);
    }
    let expired = false;
    let timer = setTimeout(() => {
      expired = true;
      channel.send({ type: "whoIsMissing" });
      timer = setTimeout(() => channel.socket.destroy(), LAST_REPLY_MS);
    }, this.#remainingMs);
    try {
      channel.send(await this.introduce(channel.socket.localAddress as string));
      this.#channel = channel;
      for (;;) {
        const reply = await channel.receive();
        if (reply?.type === "refusal") throw toError(reply);
        if (reply?.type === "welcome") return { ...reply, parent: this.#reachable(reply.parent, address) };
        if (reply?.type !== "missing") return undefined;
        const message = this.#absence(reply.ranks, reply.rejected);
        if (expired) {
          const refusal: Message<"refusal"> = { type: "refusal", kind: "communication", message, pes: reply.ranks };
          this.own?.master.fail(refusal);
          throw toError(refusal);
        }
        this.#warn(message);
      }
    } finally {
      clearTimeout(timer);
      this.#channel = undefined;
      channel.close();
    }
  }

  async #locateMaster(): Promise<Address | undefined> {
    const { agentStore, master, secret } = this.plan;
    if (!agentStore) return master;
    const found = await findMaster(agentStore, this.#remainingMs);
    // Without a secret, nothing that the store says may lead away from loopback.
    return found && { host: secret && !isLoopback(found.host) ? found.host : master.host, port: found.port };
  }

  /** A parent that reached rank 0 by loopback is on rank 0's host, and this rank may not be. */
  #reachable(parent: Address, master: Address): Address {
    const onMastersHost = this.plan.bind === undefined && isLoopback(parent.host);
    return { host: onMastersHost ? master.host : parent.host, port: parent.port };
  }

  #absence(ranks: number[], rejected: number): string {
    const seconds = Number(((performance.now() - this.#started) / 1000).toFixed(1));
    const hint = rejected > 0 ? `. ${rejected} connection(s) were refused for having another PHYLLO_SECRET` : "";
    return `${formatPes(ranks, "rank")} did not come to ${formatAddress(this.plan.master)} within ${seconds} s${hint}`;
  }

  #warn(absence: string): void {
    complain(`rank ${this.plan.rank} is still waiting: ${absence}`);
  }
}
