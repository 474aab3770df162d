// The index-gather kernel of the bale suite: every PE reads random places of a table that is spread over all.
//
//   phyllo run -n 4 examples/index-gather.ts [--requests 1000000] [--entries 10000]     (both for each PE)
import { init, ReadOnlyArray } from "phyllo";
import { randomIndices, readCounts, timed } from "./counts.ts";

const world = await init();
const { requests, entries } = readCounts(world, { requests: 1_000_000, entries: 10_000 });
const fill = (index: number): number => -index - 1;
const table = await ReadOnlyArray.create(world, "i64", entries * world.size, { distribution: "cyclic", fill });
const indices = randomIndices(requests, table.length);

const values = await timed(world, "batchLoad", requests, () => table.batchLoad(indices));

if (indices.some((index, at) => Number(values[at]) !== fill(index))) world.abort("a gathered value is wrong");
await world.barrier();
if (world.pe === 0) console.log(`all ${requests * world.size} values are right`);
