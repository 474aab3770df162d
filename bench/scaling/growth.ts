// Checks that ten times the outstanding work costs at most 15 times the CPU time.
//   phyllo run -n 2 bench/scaling/growth.ts [PART OF A CASE'S NAME] [COUNT]
import { init } from "phyllo";
import { type Case, cases } from "./growth-cases.ts";

const MOST_GROWTH = 15;
const ROUNDS = 3;

const world = await init();
const wanted = process.argv[2] ?? "";
const count = Number(process.argv[3] ?? 1000);

/** This PE's CPU time for one run, in milliseconds. */
async function measure(prepare: Case, size: number): Promise<number> {
  const run = await prepare(world, size);
  await world.barrier();
  const start = process.cpuUsage();
  await run();
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000;
}

for (const [name, prepare] of Object.entries(cases).filter(([name]) => name.includes(wanted))) {
  let [small, large] = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    large = Math.min(large, await measure(prepare, 10 * count));
    // A mean of ten, since one small run may fall between two garbage collections.
    let total = 0;
    for (let run = 0; run < 10; run++) total += await measure(prepare, count);
    small = Math.min(small, total / 10);
  }
  if (world.pe !== 0) continue;
  console.log(`${name}: ${small.toFixed(1)} ms, then ${large.toFixed(1)} ms (${(large / small).toFixed(1)} times)`);
  if (large > MOST_GROWTH * small) process.exitCode = 1;
}
