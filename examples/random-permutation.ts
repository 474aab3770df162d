// The random permutation kernel of the bale suite. Each PE throws its numbers, like darts, at a board with twice as many
// slots, and throws again those that hit a taken one. The darts in the order of their slots are a uniform permutation.
//
//   phyllo run -n 4 examples/random-permutation.ts [--elements 1000000]     (for each PE)
import { AtomicArray, init } from "phyllo";
import { randomIndices, readCounts, timed } from "./counts.ts";

const EMPTY = -1;
/** Darts in one batch: enough to keep every owner busy, and few enough to stay in the cache. */
const BATCH = 1 << 14;

const world = await init();
const { elements } = readCounts(world, { elements: 1_000_000 });

/** Moves the values for which `wanted` holds to the front, and returns those. */
function pack(values: Int32Array, wanted: (at: number) => boolean): Int32Array {
  let count = 0;
  for (let at = 0; at < values.length; at++) {
    const step = Number(wanted(at));
    values[count] = values[at];
    count += step;
  }
  return values.subarray(0, count);
}

async function permute(): Promise<AtomicArray<"i32">> {
  using board = await AtomicArray.create(world, "i32", 2 * elements * world.size, { fill: EMPTY });
  const [darts, found] = [new Int32Array(BATCH), new Int32Array(BATCH)];
  for (let taken = 0, held = 0; taken < elements || held > 0; ) {
    while (held < BATCH && taken < elements) darts[held++] = world.pe * elements + taken++;
    const hand = darts.subarray(0, held);
    await board.batchCompareExchange(randomIndices(held, board.length), EMPTY, hand, found.subarray(0, held));
    held = pack(hand, (at) => found[at] !== EMPTY).length;
  }
  await world.barrier();
  const slots = board.local;
  const stuck = pack(slots, (at) => slots[at] !== EMPTY);
  return await AtomicArray.fromLocal(world, "i32", stuck);
}

const permutation = await timed(world, "random permutation", elements, permute);
const start = await permutation.get(0, Math.min(8, permutation.length));

await permutation.sort();
const inPlace = await permutation
  .distIter()
  .filter((value, index) => value === index)
  .count();
if (inPlace !== elements * world.size) world.abort("the result is not a permutation");
if (world.pe === 0) console.log(`a permutation of ${inPlace} numbers, which begins ${start.join(", ")}`);
