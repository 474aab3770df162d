// The histogram kernel of the bale suite: every PE adds 1 at random places of a table that is spread over all.
//
//   phyllo run -n 4 examples/histogram.ts [--updates 1000000] [--entries 10000]     (both for each PE)
import { AtomicArray, init } from "phyllo";
import { randomIndices, readCounts, timed } from "./counts.ts";

const world = await init();
const { updates, entries } = readCounts(world, { updates: 1_000_000, entries: 10_000 });
const table = await AtomicArray.create(world, "i64", entries * world.size, { distribution: "cyclic" });
const indices = randomIndices(updates, table.length);

await timed(world, "batchAdd", updates, () => table.batchAdd(indices, 1));
await timed(world, "a loop of applyAdd", updates, () => {
  for (let at = 0; at < updates; at++) table.applyAdd(indices[at], 1);
});

// To check the result, subtract every update again: all entries must return to zero.
const total = await table.sum();
await world.barrier();
await table.batchSub(indices, 2);
await world.barrier();
if (total !== BigInt(2 * updates * world.size) || table.local.some(Boolean)) world.abort("the histogram is wrong");
if (world.pe === 0) console.log(`all ${total} updates arrived`);
