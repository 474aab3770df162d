// The exchanges of a sample sort. Its steps on each PE are native, in `array/sort`.
import { type Elements, elementType } from "../base/dtype.ts";
import { OP } from "../base/operations.ts";
import type { Steps } from "../collectives/index.ts";
import { native } from "../native/index.ts";
import { batch, concat } from "./batch.ts";
import type { View } from "./view.ts";

/** Up to here, one PE sorts it all sooner than the PEs could share the work out. */
const MOST_SORTED_ALONE = 4096;
/** With these, the PEs' shares come within a few percent of each other. */
const SAMPLES_A_PE = 256;
const FEWEST_SAMPLES = 4096;
/** A bucket should fit the cache twice over, but dealing to more than these at once misses it too. */
const BUCKET_BYTES = 128 << 10;
const MOST_DIGITS = 2048;
const NONE = new Float64Array(0);

/** Ranges of the array. */
interface Buckets {
  readonly lengths: Float64Array;
  readonly begins: Float64Array;
}

export function sort(array: View): Promise<void> {
  const body = async (steps: Steps, view: View) => {
    const { id, team } = view.core;
    const whole = { lengths: Float64Array.of(team.pe === 0 ? view.length : 0), begins: Float64Array.of(0) };
    const { lengths, begins } = view.length <= MOST_SORTED_ALONE ? whole : await exchange(steps, view);
    const start = () => native.arraySortBuckets(id, view.begin, view.length, lengths, begins);
    await steps.gatherAttempts(() => run(view, [lengths, begins], start));
    await steps.barrier();
  };
  return array.collective("sort", () => "", body);
}

function run(view: View, buffers: ArrayBufferView[], start: () => number, finish = () => {}): Promise<void> {
  return view.live.operations.run({ name: "sort", buffers, start, finish });
}

/** Moves every element into the range of its bucket, and resolves to the buckets that this PE must sort. */
export async function exchange(steps: Steps, view: View): Promise<Buckets> {
  const { id, type, team, runtime } = view.core;
  const { begin, length } = view;
  let position = 0;
  for (let pe = 0; pe < team.pe; pe++) position += view.part(pe).length;
  const all = await steps.gatherAttempts(() => sample(view, position));
  const samples = concat(
    type,
    all.map(({ values }) => values),
  );
  const positions = concat(
    elementType("f64"),
    all.map((own) => own.positions),
  ) as Float64Array;
  const digits = 2 ** Math.ceil(Math.log2((length * type.width) / BUCKET_BYTES));
  const lengths = new Float64Array(Math.min(Math.max(digits, 2), MOST_DIGITS) + team.size - 1);
  let [first, end] = [0, 0];
  try {
    const partition = () => native.arraySortPartition(id, begin, length, position, samples, positions, lengths);
    const finish = () => {
      [first, end] = runtime.registers.f64;
    };
    await steps.gatherAttempts(() => run(view, [samples, positions, lengths], partition, finish));
  } catch (error) {
    if (!view.core.ended) native.arraySortSpread(id, begin, length, NONE, NONE);
    throw error;
  }
  const totals = await steps.allreduce(lengths.slice());
  const begins = new Float64Array(totals.length);
  for (let bucket = 1; bucket < begins.length; bucket++) begins[bucket] = begins[bucket - 1] + totals[bucket - 1];
  const before = await steps.scan(lengths.slice(), "sum", { exclusive: true });
  const places = before.map((count, bucket) => begins[bucket] + count);
  const spread = () => native.arraySortSpread(id, begin, length, lengths, places);
  await steps.gatherAttempts(() => run(view, [lengths, places], spread));
  return { lengths: totals.subarray(first, end), begins: begins.subarray(first, end) };
}

/** One element from a random place in each of some equal stretches, so that no pattern in the keys can skew it. */
async function sample(view: View, position: number): Promise<{ values: Elements; positions: Float64Array }> {
  const { layout, team, operations } = view.core;
  const { offset, length } = view.part();
  const wanted = Math.max(FEWEST_SAMPLES, SAMPLES_A_PE * team.size);
  const count = Math.min(length, Math.ceil((wanted * length) / view.length));
  const pick = (stretch: number) => Math.min(Math.floor(((stretch + Math.random()) * length) / count), length - 1);
  const picks = Float64Array.from({ length: count }, (_, stretch) => pick(stretch));
  const indices = picks.map((pick) => layout.index(team.pe, offset + pick) - view.begin);
  const values = await operations.run(batch(view, { name: "sort", op: OP.load, indices, fetches: true }));
  return { values: values as Elements, positions: picks.map((pick) => position + pick) };
}
