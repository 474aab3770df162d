// What the three bale kernels share: their flags, random indices and timing.
import { parseArgs } from "node:util";
import type { World } from "phyllo";

/** Reads flags that are all counts, such as `--updates 1e6`. */
export function readCounts<K extends string>(world: World, defaults: Record<K, number>): Record<K, number> {
  const names = Object.keys(defaults) as K[];
  const { values } = parseArgs({ options: Object.fromEntries(names.map((name) => [name, { type: "string" }])) });
  const counts = { ...defaults };
  for (const name of names) {
    counts[name] = Number(values[name] ?? defaults[name]);
    if (!Number.isInteger(counts[name]) || counts[name] < 1 || counts[name] * world.size > 2 ** 31) {
      world.abort(`--${name} must be a whole number from 1 to ${Math.floor(2 ** 31 / world.size)}`, 2);
    }
  }
  return counts;
}

export function randomIndices(count: number, limit: number): Uint32Array {
  const indices = new Uint32Array(count);
  for (let at = 0; at < count; at++) indices[at] = Math.random() * limit;
  return indices;
}

/** Collective. Runs `work` between two barriers, and prints the time per item, given `count` items on each PE. */
export async function timed<T>(world: World, name: string, count: number, work: () => T): Promise<Awaited<T>> {
  await world.barrier();
  const start = performance.now();
  const result = await work();
  await world.barrier();
  const nanoseconds = ((performance.now() - start) * 1e6) / count;
  if (world.pe === 0) console.log(`${name}: ${count} a PE, ${nanoseconds.toFixed(1)} ns each`);
  return result;
}
