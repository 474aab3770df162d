import { basename } from "node:path";
import type { Settings } from "../../base/settings.ts";
import type { Program } from "../pe-process.ts";
import { EtcdRegistry } from "./etcd-registry.ts";
import { LocalRegistry, type OpenRegistry } from "./registry.ts";

/** Chooses where the job keeps its membership. The servers come later, as the program's configuration may name them. */
export function discovery({ entry }: Program, settings: Settings): OpenRegistry {
  const name = settings.jobId ?? basename(entry.file);
  return (servers, host, limits, listener) =>
    servers ? new EtcdRegistry(servers, name, host, limits, listener) : new LocalRegistry(listener);
}
