// The rendezvous of ranks that have no launcher: they meet at rank 0's address, in any order, and then form a tree.

import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Settings } from "../../base/settings.ts";
import { alone, Bootstrap } from "../bootstrap.ts";
import { exitOnUncaughtError } from "../exit.ts";
import { refuseTlsFiles } from "../launch.ts";
import { publishMaster } from "./agent-store.ts";
import type { Channel } from "./channel.ts";
import { RendezvousClient, toError } from "./client.ts";
import { connect, Listener } from "./handshake.ts";
import { Master } from "./master.ts";
import { type Address, formatAddress, type Message } from "./messages.ts";
import { makePlan, type Plan, type RendezvousOptions, rankAndSize } from "./plan.ts";
import { childrenOf, parentOf, TreeStore } from "./tree-store.ts";

export type { RendezvousOptions } from "./plan.ts";

/** How long the holder of rank 0's port gets to show that it is another rank 0, which may be busy computing. */
const PROBE_MS = 10_000;

let previousSession: string | undefined;

function helloOf({ rank, size, identity }: Plan, port: number): Message<"hello"> {
  return { type: "hello", rank, size, port, previous: previousSession, identity, ageMs: process.uptime() * 1000 };
}

/** Resolves once every rank has come. The connections last until the bootstrap is closed, or the process exits. */
export async function rendezvous(
  options: RendezvousOptions,
  settings: Settings,
  lifetime: "world" | "process" = "world",
): Promise<Bootstrap> {
  refuseTlsFiles(settings);
  exitOnUncaughtError();
  if (rankAndSize(options).size === 1) return alone;
  const plan = await makePlan(options, settings);
  // Rank 0 keeps listening while the job runs, so that a late duplicate hears what is wrong.
  const master = plan.rank === 0 ? new Master(plan) : undefined;
  const links = new Map<number, Channel>();
  const close = async (): Promise<void> => {
    await master?.close();
    await Promise.all(links.values().map((link) => link.close()));
  };
  try {
    await joinTree(plan, master, links);
  } catch (error) {
    await close();
    throw error;
  }
  const bootstrap = new Bootstrap(new TreeStore(plan.rank, plan.size, links, lifetime === "world" ? close : undefined));
  bootstrap.limits = settings;
  master?.mixed.then((reason) => bootstrap.abort(reason, 1));
  return bootstrap;
}

/** Fills `links` with the connections to this rank's parent and children. */
async function joinTree(plan: Plan, master: Master | undefined, links: Map<number, Channel>): Promise<void> {
  const { rank, size, secret, timeoutMs } = plan;
  const awaited = new Set(childrenOf(rank, size));
  const complete = Promise.withResolvers<void>();
  const listener = new Listener(secret, async (link) => {
    const first = await link.receive();
    if (first?.type !== "child" || !awaited.delete(first.rank)) return link.close();
    links.set(first.rank, link);
    if (awaited.size === 0) complete.resolve();
  });
  let port = 0;
  const introduce = async (host: string): Promise<Message<"hello">> => {
    if (awaited.size > 0) port ||= await listener.open(plan.bind === undefined ? undefined : host, 0);
    return helloOf(plan, port);
  };
  let timer: Timer | undefined;
  try {
    const own = master && { master, address: await listen(plan, master) };
    const { session, parent } = await new RendezvousClient(plan, introduce, own).register();
    previousSession = session;
    if (rank > 0) {
      const link = await connect(parent, secret, timeoutMs);
      if (typeof link === "string") throw unlinked(rank, [parentOf(rank)], ` at ${formatAddress(parent)}`);
      link.send({ type: "child", rank });
      links.set(parentOf(rank), link);
    }
    timer = setTimeout(() => complete.reject(unlinked(rank, [...awaited], "")), timeoutMs);
    if (awaited.size > 0) await complete.promise;
  } finally {
    clearTimeout(timer);
    listener.close();
  }
}

function unlinked(rank: number, pes: number[], where: string): DistributedError {
  const message = `every rank came, but then rank ${rank} had no connection with ${formatPes(pes, "rank")}${where}`;
  return new DistributedError("network", `${message}. A rank has died, or a firewall is in the way.`, { pes });
}

/** Opens rank 0's listener, and resolves to its address. */
async function listen(plan: Plan, { listener }: Master): Promise<Address> {
  const { agentStore, bind, timeoutMs } = plan;
  const port = await listener.open(bind, agentStore ? 0 : plan.master.port).catch((cause) => cannotListen(plan, cause));
  if (agentStore && !(await publishMaster(agentStore, bind, port, timeoutMs))) {
    const message = `torchrun's store at ${formatAddress(agentStore)} did not take rank 0's address`;
    throw new DistributedError("integration", message, { library: "torchrun" });
  }
  return { host: plan.master.host, port };
}

/** Throws the reason. If another rank 0 holds the port, that one learns of this one too. */
async function cannotListen(plan: Plan, cause: NodeJS.ErrnoException): Promise<never> {
  const holder = await connect(plan.master, plan.secret, PROBE_MS);
  if (typeof holder !== "string") {
    holder.send(helloOf(plan, 0));
    const timer = setTimeout(() => holder.close(), PROBE_MS);
    const reply = await holder.receive();
    clearTimeout(timer);
    holder.close();
    if (reply?.type === "refusal") throw toError(reply);
  }
  const problems: Record<string, string> = {
    EADDRINUSE: "the port is in use. Choose another MASTER_PORT.",
    EADDRNOTAVAIL: "that is not an address of this host. MASTER_ADDR must name the host of rank 0.",
  };
  const message = `rank 0 cannot listen on ${formatAddress(plan.master)}: ${problems[cause.code ?? ""] ?? cause.message}`;
  throw new DistributedError("configuration", message, { cause });
}
