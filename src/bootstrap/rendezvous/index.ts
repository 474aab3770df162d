// A bootstrap with no launcher: the ranks meet at rank 0's address, in any order, and then form a tree.

import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Settings } from "../../base/settings.ts";
import type { Bootstrap } from "../bootstrap.ts";
import { exitOnUncaughtError } from "../exit.ts";
import { publishMaster } from "./agent-store.ts";
import { type Address, Door, formatAddress, knock } from "./door.ts";
import { type FromMaster, type Hello, helloOf, Master, type ToMaster, toError } from "./master.ts";
import { makePlan, type Plan, type RendezvousOptions, rankAndSize } from "./plan.ts";
import { RollCall } from "./roll-call.ts";
import { childrenOf, type Link, parentOf, TreeBootstrap, type TreeMessage } from "./tree.ts";

export type { RendezvousOptions } from "./plan.ts";

/** How long the holder of rank 0's port gets to show that it is another rank 0, which may be busy computing. */
const PROBE_MS = 10_000;

let previousSession: string | undefined;

/** Resolves once every rank has come. */
export async function rendezvous(options: RendezvousOptions, settings: Settings): Promise<Bootstrap> {
  exitOnUncaughtError();
  if (rankAndSize(options).size === 1) return new TreeBootstrap(0, 1, new Map(), 0, async () => {});
  const plan = await makePlan(options, settings);
  const master = plan.rank === 0 ? new Master(plan) : undefined;
  const links = new Map<number, Link>();
  try {
    await joinTree(plan, master, links);
  } catch (error) {
    for (const link of links.values()) link.close();
    await master?.close();
    throw error;
  }
  // Rank 0 keeps listening while the job runs, so that a late duplicate hears what is wrong.
  const bootstrap = new TreeBootstrap(plan.rank, plan.size, links, plan.timeoutMs, async () => master?.close());
  master?.doubted.then((reason) => bootstrap.abort(reason, 1));
  return bootstrap;
}

/** For `init`, whose bootstrap lasts until the process exits and serves one world after another. */
export async function lastingRendezvous(settings: Settings): Promise<Bootstrap> {
  const bootstrap = await rendezvous({}, settings);
  return Object.assign(bootstrap, { close: async () => {} });
}

async function joinTree(plan: Plan, master: Master | undefined, links: Map<number, Link>): Promise<void> {
  const { rank, size, secret, timeoutMs } = plan;
  const awaited = new Set(childrenOf(rank, size));
  const adopted = Promise.withResolvers<void>();
  const door = new Door<TreeMessage, TreeMessage>(secret, async (link) => {
    const first = await link.receive();
    if (first?.type !== "child" || !awaited.delete(first.rank)) return link.close();
    links.set(first.rank, link);
    if (awaited.size === 0) adopted.resolve();
  });
  let port = 0;
  const introduce = async (host: string): Promise<Hello> => {
    if (awaited.size > 0) port ||= await door.open(plan.bind === undefined ? undefined : host, 0);
    return helloOf(plan, port, previousSession);
  };
  let timer: Timer | undefined;
  try {
    const own = master && { master, address: await listen(plan, master) };
    const { session, parent } = await new RollCall(plan).attend(introduce, own);
    previousSession = session;
    if (rank > 0) {
      const link = await knock<TreeMessage, TreeMessage>(parent, secret, timeoutMs);
      if (typeof link === "string") throw unlinked(rank, [parentOf(rank)], ` at ${formatAddress(parent)}`);
      link.send({ type: "child", rank });
      links.set(parentOf(rank), link);
    }
    timer = setTimeout(() => adopted.reject(unlinked(rank, [...awaited], "")), timeoutMs);
    if (awaited.size > 0) await adopted.promise;
  } finally {
    clearTimeout(timer);
    door.close();
  }
}

function unlinked(rank: number, pes: number[], where: string): DistributedError {
  const message = `every rank came, but then rank ${rank} had no connection with ${formatPes(pes, "rank")}${where}`;
  return new DistributedError("network", `${message}. A rank has died, or a firewall is in the way.`, { pes });
}

/** Opens rank 0's door, and resolves to its address. */
async function listen(plan: Plan, master: Master): Promise<Address> {
  const { agentStore, bind, timeoutMs } = plan;
  const port = await master.door.open(bind, agentStore ? 0 : plan.master.port).catch((cause) => explain(plan, cause));
  if (agentStore && !(await publishMaster(agentStore, bind, port, timeoutMs))) {
    const message = `torchrun's store at ${formatAddress(agentStore)} did not take rank 0's address`;
    throw new DistributedError("integration", message, { library: "torchrun" });
  }
  return { host: plan.master.host, port };
}

async function explain(plan: Plan, cause: NodeJS.ErrnoException): Promise<never> {
  const holder = await knock<FromMaster, ToMaster>(plan.master, plan.secret, PROBE_MS);
  if (typeof holder !== "string") {
    // The first rank 0 learns of this one from its hello.
    holder.send(helloOf(plan, 0, previousSession));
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
