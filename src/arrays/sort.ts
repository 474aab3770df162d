// The exchanges of a sample sort. Its steps on each PE are native, in `array/sort.rs`.
import { type Elements, elementType } from "../base/dtype.ts";
import { OP } from "../base/operations.ts";
import type { Steps } from "../collectives/index.ts";
import { native } from "../native/index.ts";
import { batch, concat } from "./batch.ts";
import type { View } from "./view.ts";

/** Up to here, one PE sorts it all sooner than the PEs could share the work out. */
const MOST_SORTED_ALONE = 4096;
/** With these, buckets come within a few percent of their even length. */
const SAMPLES_A_BUCKET = 256;
const FEWEST_SAMPLES = 4096;
const NONE = new Float64Array(0);

export function sort(array: View): Promise<void> {
  const body = async (steps: Steps, view: View) => {
    const { id, team } = view.core;
    const alone = team.size === 1 || view.length <= MOST_SORTED_ALONE;
    const [begin, length] = alone ? [0, team.pe === 0 ? view.length : 0] : await exchange(steps, view);
    await steps.gatherAttempts(() => run(view, [], () => native.arraySortRange(id, view.begin + begin, length)));
    await steps.barrier();
  };
  return array.collective("sort", () => "", body);
}

function run(view: View, buffers: ArrayBufferView[], start: () => number): Promise<void> {
  return view.live.operations.run({ name: "sort", buffers, start, finish() {} });
}

/** Moves every element into the range of its bucket, and resolves to the range that this PE must sort. */
export async function exchange(steps: Steps, view: View): Promise<[begin: number, length: number]> {
  const { id, type, team } = view.core;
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
  const lengths = new Float64Array(team.size);
  try {
    const partition = () => native.arraySortPartition(id, begin, length, position, samples, positions, lengths);
    await steps.gatherAttempts(() => run(view, [samples, positions, lengths], partition));
  } catch (error) {
    if (!view.core.ended) native.arraySortSpread(id, begin, length, NONE, NONE);
    throw error;
  }
  const totals = await steps.allreduce(lengths.slice());
  const begins = await steps.scan(lengths.slice(), "sum", { exclusive: true });
  const starts = [0];
  for (const [bucket, total] of totals.entries()) {
    begins[bucket] += starts[bucket];
    starts.push(starts[bucket] + total);
  }
  const spread = () => native.arraySortSpread(id, begin, length, lengths, begins);
  await steps.gatherAttempts(() => run(view, [lengths, begins], spread));
  return [starts[team.pe], totals[team.pe]];
}

/** One element from a random place in each of some equal stretches, so that no pattern in the keys can skew it. */
async function sample(view: View, position: number): Promise<{ values: Elements; positions: Float64Array }> {
  const { layout, team, operations } = view.core;
  const { offset, length } = view.part();
  const wanted = Math.max(FEWEST_SAMPLES, SAMPLES_A_BUCKET * team.size);
  const count = Math.min(length, Math.ceil((wanted * length) / view.length));
  const pick = (stretch: number) => Math.min(Math.floor(((stretch + Math.random()) * length) / count), length - 1);
  const picks = Float64Array.from({ length: count }, (_, stretch) => pick(stretch));
  const indices = picks.map((pick) => layout.index(team.pe, offset + pick) - view.begin);
  const values = await operations.run(batch(view, { name: "sort", op: OP.load, indices, fetches: true }));
  return { values: values as Elements, positions: picks.map((pick) => position + pick) };
}
