import { closeSync, openSync, readFileSync, writeSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { Settings } from "../../base/settings.ts";
import { complain } from "../../bootstrap/exit.ts";
import { jobIdentity } from "../../bootstrap/identity.ts";
import type { Program } from "../../bootstrap/launch.ts";
import type { OpenRegistry } from "../registry.ts";
import { EtcdRegistry } from "./registry.ts";

/** Where `arg_start` is in /proc/PID/stat, counted from the field after the process's name. */
const ARG_START_FIELD = 45;

/** Takes the job's name and identity now, before its program's file can be edited. The limits will name the servers. */
export function prepareEtcd({ entry, cwd = "." }: Program, settings: Settings): OpenRegistry {
  if (settings.discoveryServer?.includes("@")) hideFromCommandLine(settings.discoveryServer);
  const name = settings.jobId ?? basename(entry.file);
  const identity = jobIdentity(settings, "elastic", entry);
  const { discoveryCa, discoveryCert, discoveryKey } = settings;
  const [ca, cert, key] = [discoveryCa, discoveryCert, discoveryKey].map((path) => path && resolve(cwd, path));
  return (limits, host, listener) =>
    new EtcdRegistry({ tls: { ca, cert, key }, name, identity, host }, limits, listener);
}

/** Overwrites `secret` in the memory from which `ps` shows this process's arguments to every user. */
function hideFromCommandLine(secret: string): void {
  const offset = readFileSync("/proc/self/cmdline").indexOf(secret);
  if (offset < 0) return;
  try {
    const stat = readFileSync("/proc/self/stat", "utf8");
    const start = Number(stat.slice(stat.lastIndexOf(")") + 2).split(" ")[ARG_START_FIELD]);
    const stars = Buffer.alloc(Buffer.byteLength(secret), "*");
    const memory = openSync("/proc/self/mem", "r+");
    writeSync(memory, stars, 0, stars.length, start + offset);
    closeSync(memory);
  } catch (error) {
    complain(`\`ps\` shows etcd's password (${(error as Error).message}). Pass it in PHYLLO_DISCOVERY_SERVER.`);
  }
}
