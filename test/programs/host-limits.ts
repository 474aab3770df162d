// A small job, which then asks for as many MiB as its argument says, and prints how that went.
import { AtomicArray, init, Region } from "../../src/index.ts";

const world = await init();
const array = await AtomicArray.create(world, "u32", 1e6);
await array.fetchAdd(999_999, 1);
const [sum] = await world.allreduce(new Float64Array(1e5).fill(1));
const outcome = await Region.create(world, "u8", Number(process.argv[2]) * 2 ** 20).then(
  () => "allocated",
  (error) => error.message,
);
if (world.pe === 0) console.log(sum, await array.load(999_999), outcome);
await world.barrier();
