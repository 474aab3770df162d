// Every rank's side of the roll call, rank 0's included.

import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Channel } from "../channel.ts";
import { findMaster } from "./agent-store.ts";
import { type Address, formatAddress, knock, type Rebuff } from "./door.ts";
import { type FromMaster, type Hello, type Master, type ToMaster, toError, type Welcome } from "./master.ts";
import { isLoopback, type Plan } from "./plan.ts";

/** How long rank 0 gets, once the time is up, to say who is missing. */
const LAST_WORD_MS = 2000;

function rebuffed(rebuff: Rebuff, address: Address): DistributedError {
  const where = formatAddress(address);
  const message =
    rebuff === "another secret"
      ? `PHYLLO_SECRET differs from that of rank 0 at ${where}`
      : `rank 0 at ${where} belongs to another user. Choose another MASTER_PORT or, if the job is to span users, ` +
        "give all its ranks one PHYLLO_SECRET.";
  return new DistributedError("configuration", message);
}

export class RollCall {
  readonly #plan: Plan;
  readonly #deadline: number;
  readonly #started = performance.now();
  #channel: Channel<FromMaster, ToMaster> | undefined;

  constructor(plan: Plan) {
    this.#plan = plan;
    this.#deadline = this.#started + plan.timeoutMs;
  }

  get remainingMs(): number {
    return Math.max(this.#deadline - performance.now(), 0);
  }

  /** Calls rank 0 until it answers. `introduce` is told this host's address; `own` is given on rank 0. */
  async attend(introduce: (host: string) => Promise<Hello>, own?: { master: Master; address: Address }) {
    const ask = () => {
      if (own) this.#channel?.send({ type: "who" });
      else if (!this.#channel) this.#warn(this.#absence([0], 0));
    };
    const warner = setInterval(ask, this.#plan.stallWarningMs);
    try {
      for (let pauseMs = 5; this.remainingMs > 0; pauseMs = Math.min(2 * pauseMs, 250)) {
        const welcome = await this.#call(introduce, own);
        if (welcome) return welcome;
        await Bun.sleep(Math.min(pauseMs, this.remainingMs));
      }
      throw new DistributedError("communication", this.#absence([0], 0), { pes: [0] });
    } finally {
      clearInterval(warner);
    }
  }

  async #call(introduce: (host: string) => Promise<Hello>, own?: { master: Master; address: Address }) {
    const address = own?.address ?? (await this.#locate());
    const channel = address
      ? await knock<FromMaster, ToMaster>(address, this.#plan.secret, this.remainingMs)
      : "absent";
    if (!address || channel === "absent") return undefined;
    if (typeof channel === "string") throw rebuffed(channel, address);
    let expired = false;
    let timer = setTimeout(() => {
      expired = true;
      channel.send({ type: "who" });
      timer = setTimeout(() => channel.socket.destroy(), LAST_WORD_MS);
    }, this.remainingMs);
    try {
      channel.send(await introduce(channel.socket.localAddress as string));
      this.#channel = channel;
      for (let reply = await channel.receive(); reply; reply = await channel.receive()) {
        if (reply.type === "refusal") throw toError(reply);
        if (reply.type === "welcome") return this.#localize(reply, address);
        const message = this.#absence(reply.ranks, reply.refused);
        if (expired) {
          own?.master.fail("communication", message, reply.ranks);
          throw new DistributedError("communication", message, { pes: reply.ranks });
        }
        this.#warn(message);
      }
    } finally {
      clearTimeout(timer);
      this.#channel = undefined;
      channel.close();
    }
  }

  async #locate(): Promise<Address | undefined> {
    const { agentStore, master } = this.#plan;
    if (!agentStore) return master;
    const found = await findMaster(agentStore, this.remainingMs);
    // Without a secret, nothing that the store says may lead away from loopback.
    const host = found && this.#plan.secret && !isLoopback(found.host) ? found.host : master.host;
    return found && { host, port: found.port };
  }

  /** A parent that reached rank 0 by loopback is on rank 0's host. */
  #localize(welcome: Welcome, master: Address): Welcome {
    if (this.#plan.bind !== undefined || !isLoopback(welcome.parent.host)) return welcome;
    return { ...welcome, parent: { host: master.host, port: welcome.parent.port } };
  }

  #absence(ranks: number[], refused: number): string {
    const seconds = Number(((performance.now() - this.#started) / 1000).toFixed(1));
    const hint = refused > 0 ? `. ${refused} connection(s) were refused for having another PHYLLO_SECRET` : "";
    return `${formatPes(ranks, "rank")} did not come to ${formatAddress(this.#plan.master)} within ${seconds} s${hint}`;
  }

  #warn(absence: string): void {
    console.error(`phyllo: rank ${this.#plan.rank} is still waiting: ${absence}`);
  }
}
