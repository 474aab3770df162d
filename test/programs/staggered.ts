// Each PE starts, works and ends after delays of its own, which follow from the seed in the argument.
import { init } from "../../src/index.ts";

// Before `init`, only the process's title tells the PEs apart.
const dawdle = (step, longestMs) =>
  Bun.sleep(Bun.hash.crc32(`${process.argv[2]} ${process.argv0} ${step}`) % longestMs);

await dawdle("start", 60);
const world = await init();
await dawdle("work", 5);
const count = await world.allreduce(1);
if (world.pe === 0) console.log(count);
await dawdle("end", 10);
