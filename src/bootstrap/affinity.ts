// CPU affinity: which cores each PE of a host runs on.
import type { Settings } from "../base/settings.ts";
import { native } from "../native/index.ts";
import { FIXED_RANK } from "./parent.ts";

/**
 * A PE's CPUs, out of `all`, which lists each core's. PEs get equal blocks of whole cores. With fewer cores than PEs
 * they get equal blocks of CPUs, and with fewer CPUs than PEs they share them.
 */
export function shareOf(all: readonly number[][], localPe: number, localSize: number): number[] {
  const units = all.length >= localSize ? all : all.flat().map((cpu) => [cpu]);
  const begin = Math.floor((localPe * units.length) / localSize);
  const end = Math.floor(((localPe + 1) * units.length) / localSize);
  return units.slice(begin, Math.max(end, begin + 1)).flat();
}

/**
 * Two PEs that wait by spinning are very slow on one CPU, and the kernel is slow to move them apart. So PEs are bound
 * unless they must share anyway, or another launcher has narrowed this one's CPUs and so made the choice already.
 */
function helps(allowed: number, localSize: number): boolean {
  if (localSize === 1 || localSize > allowed) return false;
  return FIXED_RANK !== undefined || allowed === require("node:os").cpus().length;
}

/**
 * Ties the JavaScript thread to this PE's share of the host, as `bind` says. Call it once the world is open: the
 * progress thread and Bun's compiler and collector then stay free to run wherever a core is idle. Returns what undoes
 * it, which the next world's threads need.
 */
export function bindToCores(
  { bind }: Settings,
  { localPe, localSize }: { localPe: number; localSize: number },
): () => void {
  const allowed = native.allowedCpus();
  if (!(bind ?? helps(allowed.length, localSize))) return () => {};
  native.bindThread(shareOf(native.coresOf(allowed), localPe, localSize));
  return () => native.bindThread(allowed);
}
