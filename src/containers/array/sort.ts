// The exchanges of a sample sort. Its steps on each PE are native, in `array/sort`.
import type { Elements } from "../../base/dtype.ts";
import { checkNoMore } from "../../base/options.ts";
import type { Steps } from "../../collectives/index.ts";
import { native } from "../../native/index.ts";
import { concat } from "./columns.ts";
import type { View } from "./view.ts";

/** Up to here, one PE sorts it all sooner than the PEs could share the work out. */
const MOST_SORTED_ALONE = 4096;
/** With these, no bucket is more than about a fifth of a PE's share. */
const RANGES_A_PE = 16;
const SAMPLES_A_PE = 256;
const FEWEST_SAMPLES = 4096;
/** Short buckets are sorted soonest, but dealing to more than these at once misses the cache. */
const BUCKET_KEYS = 32 << 10;
const MOST_RANGES = 2048;

/** Ranges of the array. */
interface Buckets {
  readonly lengths: Float64Array;
  readonly begins: Float64Array;
}

export function sort(array: View, comparator: unknown): Promise<void> {
  const check = () => {
    checkNoMore("sort", "no comparator, as its order is always ascending", comparator);
    return "";
  };
  const body = async (steps: Steps, view: View) => {
    const { id, team } = view.core;
    const whole = { lengths: Float64Array.of(team.pe === 0 ? view.length : 0), begins: Float64Array.of(0) };
    const { lengths, begins } = view.length <= MOST_SORTED_ALONE ? whole : await exchange(steps, view);
    const start = () => native.arraySortBuckets(id, view.begin, view.length, lengths, begins);
    await steps.gatherAttempts(() => run(view, [lengths, begins], start));
    await steps.barrier();
  };
  return array.collective("sort", check, body);
}

function run(view: View, buffers: ArrayBufferView[], start: () => number): Promise<void> {
  return view.live.operations.run({ name: "sort", buffers, start, finish() {} });
}

/** Moves every element into the range of its bucket, and resolves to the buckets that this PE must sort. */
export async function exchange(steps: Steps, view: View): Promise<Buckets> {
  const { id, type, team } = view.core;
  const { begin, length } = view;
  const samples = concat(type, await steps.gatherAttempts(() => sample(view)));
  const ranges = Math.max(Math.min(length / BUCKET_KEYS, MOST_RANGES), RANGES_A_PE * team.size);
  // A range of keys may need a second bucket for its last key.
  const totals = new Float64Array(2 * 2 ** Math.ceil(Math.log2(ranges)));
  const [lengths, begins] = [totals.slice(), totals.slice()];
  try {
    const deal = () => native.arraySortDeal(id, begin, length, samples, totals);
    await steps.gatherAttempts(() => run(view, [samples, totals], deal));
  } catch (error) {
    if (!view.core.ended) native.arraySortAbandon(id);
    throw error;
  }
  const lower = await steps.scan(totals.slice(), "sum", { exclusive: true });
  await steps.allreduce(totals);
  const spread = () => native.arraySortSpread(id, begin, length, totals, lower, lengths, begins);
  await steps.gatherAttempts(() => run(view, [totals, lower, lengths, begins], spread));
  return { lengths, begins };
}

/** Each PE gives samples in proportion to its elements. */
async function sample(view: View): Promise<Elements> {
  const { id, type, team } = view.core;
  const wanted = Math.max(FEWEST_SAMPLES, SAMPLES_A_PE * team.size);
  const samples = new type.Array(Math.ceil((wanted * view.part().length) / view.length));
  await run(view, [samples], () => native.arraySortSample(id, view.begin, view.length, samples));
  return samples;
}
