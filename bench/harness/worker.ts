// The program that every PE runs for a row. PE 0 reads "SIZE COUNT" lines from the driver and answers each.
import assert from "node:assert/strict";
import { init } from "phyllo";
import { rows } from "../rows/index.ts";
import { lineReader } from "./job.ts";
import type { Trial } from "./row.ts";

const [name, which] = process.argv.slice(2);
const side = rows.find((row) => row.name === name)?.[which as "ours" | "peer"];
const kernel = side?.kernel;
assert(kernel, `there is no kernel for ${name}`);

const world = await (side.init ?? init)();
assert(world.size > 1, "the benchmarks need at least 2 PEs");
const nextLine = world.pe === 0 ? lineReader(process.stdin) : undefined;
let current: { size: number; trial: Trial } | undefined;

for (;;) {
  const command = await world.broadcast((await nextLine?.()) ?? "end", 0);
  if (command === "end") break;
  const [size, count] = command.split(" ").map(Number);
  if (!current || current.size !== size) {
    await current?.trial.free?.();
    current = undefined;
    Bun.gc(true);
    current = { size, trial: await kernel(world, size) };
  }
  const figure = await sample(current.trial, count);
  if (world.pe === 0) console.log(`figure=${figure}`);
}
await current?.trial.free?.();
await world.shutdown();
if (world.pe === 0) process.stdin.destroy();

async function sample(trial: Trial, count: number): Promise<number> {
  await trial.prepare?.();
  // A PE may have slept in the first barrier, and its waking is not the kernel's cost.
  await world.barrier();
  await world.barrier();
  const start = performance.now();
  const own = await trial.run(count);
  const seconds = (performance.now() - start) / 1000 / count / (trial.operations ?? 1);
  await world.barrier();
  await trial.check(count);
  return world.allreduce(typeof own === "number" ? own : seconds, "max");
}
