import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { Settings } from "../base/settings.ts";
import type { BackendFactory } from "./types.ts";

/** A backend that a program has registered. */
export interface Registered {
  readonly name: string;
  readonly create: BackendFactory;
}

const TRANSPORTS = new Map<string, Settings["transport"]>([
  ["auto", "auto"],
  ["shm", "shm"],
  ["fabric", "fabric"],
  ["gloo", "auto"],
  ["mpi", "auto"],
]);
const RESERVED = [...TRANSPORTS.keys(), "nccl", "shm+fabric"];

const registered = new Map<string, Registered>();

/**
 * Not collective, but every rank registers the same name before `initProcessGroup`. Names ignore case. `create` runs
 * on every member of the group, and of each of its subgroups.
 */
export function registerBackend(name: string, create: BackendFactory): void {
  if (typeof name !== "string" || name === "" || typeof create !== "function") {
    const given = `${show(name)} and ${show(create)}`;
    throw new DistributedError("configuration", `registerBackend takes a name and a function, not ${given}`);
  }
  const key = name.toLowerCase();
  if (RESERVED.includes(key) || registered.has(key)) {
    throw new DistributedError("configuration", `the backend name ${show(name)} is taken`);
  }
  registered.set(key, { name, create });
}

export function findBackend(name: unknown = "auto"): { transport: Settings["transport"]; custom?: Registered } {
  const key = typeof name === "string" ? name.toLowerCase() : "";
  const transport = TRANSPORTS.get(key);
  if (transport || registered.has(key)) return { transport: transport ?? "auto", custom: registered.get(key) };
  const others = ["auto", "shm", "fabric", ...registered.values().map((backend) => backend.name)].join(", ");
  const problem = key === "nccl" ? "is not available, as Phyllo does not use GPUs" : "is unknown";
  throw new DistributedError("configuration", `the backend ${show(name)} ${problem}. Use one of ${others}.`);
}
