import { fs } from "../base/builtins.ts";
import type { Settings } from "../base/settings.ts";
import { native } from "../native/index.ts";

/** Read once, since a second world in this process would see only the first one's share. */
let cores: number[][] | undefined;

/** The CPUs that this process may use, grouped by the physical core that they are threads of, socket by socket. */
function allowedCores(): number[][] {
  const topology = (cpu: number, file: string): number =>
    Number.parseInt(fs().readFileSync(`/sys/devices/system/cpu/cpu${cpu}/topology/${file}`, "utf8"), 10);
  const cpus = native.allowedCpus().map((cpu) => ({ cpu, socket: topology(cpu, "physical_package_id") }));
  const bySocket = cpus.toSorted((a, b) => a.socket - b.socket).map(({ cpu }) => cpu);
  return [...Map.groupBy(bySocket, (cpu) => topology(cpu, "thread_siblings_list")).values()];
}

/** An equal run of whole cores for each PE. With too few, an equal run of CPUs; with too few of those, a shared one. */
export function shareOf(all: readonly number[][], localPe: number, localSize: number): number[] {
  const units = all.length >= localSize ? all : all.flat().map((cpu) => [cpu]);
  const begin = Math.floor((localPe * units.length) / localSize);
  const end = Math.floor(((localPe + 1) * units.length) / localSize);
  return units.slice(begin, Math.max(end, begin + 1)).flat();
}

/**
 * Under `bind`, ties the JavaScript thread to this PE's share of the host. Call it once the world is open: the
 * progress thread and Bun's compiler and collector then stay free to run wherever a core is idle.
 */
export function bindToCores(settings: Settings, place: { localPe: number; localSize: number }): void {
  if (!settings.bind) return;
  cores ??= allowedCores();
  native.bindThread(shareOf(cores, place.localPe, place.localSize));
}
