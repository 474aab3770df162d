// Turns options and torch.distributed's variables into a checked plan for the rendezvous.

import { lookup } from "node:dns/promises";
import { BlockList, isIP } from "node:net";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import type { Settings } from "../../base/settings.ts";
import { MAX_TIMER_MS } from "../../base/timers.ts";
import { type JobIdentity, jobIdentity } from "../identity.ts";
import type { Address } from "./messages.ts";

/** With no launcher to notice a rank that has died, the wait for it must end even if `timeoutMs` is not set. */
export const DEFAULT_TIMEOUT_MS = 600_000;
const MAX_WORLD_SIZE = 2 ** 20;

/** Where the ranks meet when no launcher introduces them. */
export interface RendezvousOptions {
  /** This process's rank. Default: `RANK`. */
  rank?: number;
  /** The number of ranks. Default: `WORLD_SIZE`. */
  worldSize?: number;
  /** Rank 0's host. Default: `MASTER_ADDR`. */
  masterAddr?: string;
  /** The port on which rank 0 listens. Default: `MASTER_PORT`. */
  masterPort?: number;
}

export interface Plan {
  rank: number;
  size: number;
  master: Address;
  /** The address on which rank 0 listens; undefined for all of them. */
  bind: string | undefined;
  /** Set when torchrun's agent holds the master's port with its own store. */
  agentStore: Address | undefined;
  secret: string;
  identity: JobIdentity;
  timeoutMs: number;
  stallWarningMs: number;
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export const isLoopback = (ip: string): boolean => isIP(ip) > 0 && LOOPBACK.check(ip, isIP(ip) === 6 ? "ipv6" : "ipv4");

function missing(option: string, variable: string): DistributedError {
  return new DistributedError("configuration", `the ranks cannot meet without ${variable} or the option ${option}`);
}

function wholeNumber(given: unknown, option: string, variable: string, min: number, max: number): number {
  const text = process.env[variable]?.trim();
  if (given === undefined && !text) throw missing(option, variable);
  const value = given ?? (/^\d+$/.test(text ?? "") ? Number(text) : text);
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return value;
  const name = given === undefined ? variable : option;
  const message = `${name} must be a whole number from ${min} to ${max}, but is ${show(value)}`;
  throw new DistributedError("configuration", message);
}

export function rankAndSize(options: RendezvousOptions): { rank: number; size: number } {
  const size = wholeNumber(options.worldSize, "worldSize", "WORLD_SIZE", 1, MAX_WORLD_SIZE);
  const implied = size === 1 && !process.env.RANK ? 0 : undefined;
  return { rank: wholeNumber(options.rank ?? implied, "rank", "RANK", 0, size - 1), size };
}

export async function makePlan(options: RendezvousOptions, settings: Settings): Promise<Plan> {
  const { env } = process;
  const { rank, size } = rankAndSize(options);
  const name = options.masterAddr ?? env.MASTER_ADDR?.trim();
  if (typeof name !== "string" || !name) throw missing("masterAddr", "MASTER_ADDR");
  const host = name === "localhost" ? "127.0.0.1" : name.replace(/^\[(.*)\]$/, "$1");
  const port = wholeNumber(options.masterPort, "masterPort", "MASTER_PORT", 1, 65535);
  const secret = settings.secret ?? "";
  const agentHoldsPort = env.TORCHELASTIC_USE_AGENT_STORE === "True" && port === Number(env.MASTER_PORT);
  // torchrun names the host even in a job of one host, which needs nothing but loopback.
  const oneHost = "TORCHELASTIC_RUN_ID" in env && Number(env.LOCAL_WORLD_SIZE) === size;
  const bind = oneHost ? "127.0.0.1" : await listeningAddress(host, secret);
  return {
    rank,
    size,
    master: { host: bind ?? host, port },
    bind,
    agentStore: agentHoldsPort ? { host, port } : undefined,
    secret,
    identity: jobIdentity(settings, "fixed"),
    timeoutMs: Math.min(settings.startTimeoutMs ?? DEFAULT_TIMEOUT_MS, MAX_TIMER_MS),
    stallWarningMs: settings.stallWarningMs,
  };
}

async function listeningAddress(host: string, secret: string): Promise<string | undefined> {
  // A host's own name often resolves to loopback there, and to something else for the other ranks.
  if (secret) return isIP(host) ? host : undefined;
  const { address } = await lookup(host).catch((cause) => {
    throw new DistributedError("configuration", `cannot resolve the master's address ${show(host)}`, { cause });
  });
  if (isLoopback(address)) return address;
  throw new DistributedError(
    "configuration",
    `the master's address ${host} is not loopback, so the ranks need a shared secret. ` +
      "Set PHYLLO_SECRET to the same random text for every rank, such as the output of `openssl rand -hex 32`.",
  );
}
