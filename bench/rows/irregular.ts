// bale's three kernels and HPCC RandomAccess, from their definitions: many small accesses to cyclic tables.
import assert from "node:assert/strict";
import { AtomicArray, ReadOnlyArray } from "phyllo";
import { bale } from "../harness/bale.ts";
import { phyllo } from "../harness/ours.ts";
import { shmem } from "../harness/peers.ts";
import type { Kernel, Row } from "../harness/row.ts";
import { checkEach, fillRandom, randomIndices } from "../harness/tools.ts";
import { randomAccess } from "./random-access.ts";

const UPDATES = 1e7;
const BATCH = 1 << 14;
const CYCLIC = { distribution: "cyclic" } as const;

const halvesOf = (words: BigInt64Array) => new Uint32Array(words.buffer, words.byteOffset, 2 * words.length);

/** Adds 1 at `updates` random indices from each PE. The size is the number of table entries on each PE. */
export const histogram =
  (how: "batch" | "apply", updates = UPDATES): Kernel =>
  async (world, size) => {
    const table = await AtomicArray.create(world, "i64", size * world.size, CYCLIC);
    const indices = randomIndices(world.pe, updates, table.length);
    const expected = new Uint32Array(size);
    for (let sender = 0; sender < world.size; sender++) {
      countOwn(
        expected,
        sender === world.pe ? indices : randomIndices(sender, updates, table.length),
        world.pe,
        world.size,
      );
    }
    const applyEach = () => {
      for (let i = 0; i < indices.length; i++) table.applyAdd(indices[i], 1);
    };
    return {
      operations: updates,
      prepare: () => table.local.fill(0n),
      async run() {
        if (how === "batch") await table.batchAdd(indices, 1);
        else applyEach();
        await world.barrier();
      },
      check: () => checkEach(halvesOf(table.local), (half) => (half & 1 ? 0 : expected[half >> 1])),
      free: () => table.free(),
    };
  };

function countOwn(counts: Uint32Array, indices: Uint32Array, pe: number, pes: number): void {
  for (let i = 0; i < indices.length; i++) counts[(indices[i] / pes) | 0] += +(indices[i] % pes === pe);
}

const indexGather: Kernel = async (world, size) => {
  const table = await ReadOnlyArray.create(world, "i64", size * world.size, { ...CYCLIC, fill: (index) => index + 1 });
  const indices = randomIndices(world.pe, UPDATES, table.length);
  const gathered = new BigInt64Array(UPDATES);
  return {
    operations: UPDATES,
    prepare: () => gathered.fill(0n),
    async run() {
      await table.batchLoad(indices, gathered);
      await world.barrier();
    },
    check: () => checkEach(halvesOf(gathered), (half) => (half & 1 ? 0 : indices[half >> 1] + 1)),
    free: () => table.free(),
  };
};

/**
 * The dart-throwing algorithm: each value is written by compare-and-exchange to a random slot of an array twice as
 * long, again until it finds a free one, and the array is then compacted. As in bale, slots are 8 bytes, and
 * allocation is timed.
 */
const randomPermutation: Kernel = async (world, size) => {
  const total = size * world.size;
  let throws = 0;
  let permutation: ReadOnlyArray<"f64">;
  return {
    operations: size,
    async run() {
      const board = await AtomicArray.create(world, "f64", 2 * total, CYCLIC);
      const [darts, found, aims] = [new Float64Array(BATCH), new Float64Array(BATCH), new Uint32Array(BATCH)];
      // Darts count from 1, as 0 marks a free slot.
      for (let taken = 0, missed = 0; taken < size || missed > 0; ) {
        const hand = darts.subarray(0, Math.min(BATCH, missed + size - taken));
        countFrom(hand.subarray(missed), world.pe * size + taken + 1);
        taken += hand.length - missed;
        const slots = fillRandom(aims.subarray(0, hand.length), throws++ * world.size + world.pe, board.length);
        missed = keepWhere(
          hand,
          await board.batchCompareExchange(slots, 0, hand, found.subarray(0, hand.length)),
          0,
        ).length;
      }
      await world.barrier();
      permutation = await ReadOnlyArray.fromLocal(world, "f64", keepWhere(board.local, board.local, -1));
      await board.free();
    },
    async check() {
      assert.equal(permutation.length, total);
      const seen = new Uint8Array(total);
      for (const value of await permutation.get(0, total)) seen[value] = 1;
      assert(!seen.includes(0), "a value is missing");
      await permutation.free();
    },
  };
};

function countFrom(values: Float64Array, first: number): void {
  for (let i = 0; i < values.length; i++) values[i] = first + i;
}

/**
 * Moves the values whose flag is not 0 to the front, and adds `shift` to each. It has no branch, which would be
 * mispredicted half the time.
 */
function keepWhere(values: Float64Array, flags: Float64Array, shift: number): Float64Array {
  let kept = 0;
  for (let i = 0; i < values.length; i++) {
    const keep = +(flags[i] !== 0);
    values[kept] = values[i] + shift;
    kept += keep;
  }
  return values.subarray(0, kept);
}

/** A histogram for strong scaling: the total work is the same for any number of PEs. */
const sharedHistogram: Kernel = async (world) => ({
  ...(await histogram("batch", (2 * UPDATES) / world.size)(world, 2e6 / world.size)),
  operations: 1,
});

const tables = { sizes: [1e4, 1e6], counts: "entries a PE", pace: "run" } satisfies Partial<Row>;
const baleTable = (app: "histo" | "ig") => bale(app, (size) => ({ operations: UPDATES, flags: ["-T", `${size}`] }));

export const irregularRows: Row[] = [
  {
    ...tables,
    name: "histogram",
    title: "an update of 10⁷ a PE, by batchAdd",
    ours: phyllo(histogram("batch")),
    peer: baleTable("histo"),
    rounds: 3,
    target: { ratio: 0.4 },
  },
  {
    ...tables,
    name: "histogram-apply",
    title: "an update of 10⁷ a PE, by a loop of applyAdd",
    ours: phyllo(histogram("apply")),
    peer: baleTable("histo"),
    rounds: 3,
    target: { ratio: 1 },
  },
  {
    ...tables,
    name: "histogram-atomics",
    title: "an update of 10⁷ a PE, by batchAdd, beside one atomic each",
    ours: phyllo(histogram("batch")),
    peer: shmem("histogram"),
    sizes: [1e6],
    target: { ratio: 0.2 },
  },
  {
    ...tables,
    name: "histogram-fabric",
    title: "an update of 10⁷ a PE, by batchAdd, over libfabric",
    ours: phyllo(histogram("batch"), { transport: "fabric" }),
    peer: phyllo(histogram("batch"), { label: "Phyllo, default transport" }),
    target: { ratio: 3 },
  },
  {
    name: "histogram-crowded",
    title: "2×10⁷ updates of 2×10⁶ entries, shared among 8 PEs",
    ours: phyllo(sharedHistogram, { pes: 8 }),
    peer: phyllo(sharedHistogram, { pes: 2, label: "Phyllo, 2 PEs" }),
    pace: "run",
    target: { ratio: 2 },
  },
  {
    ...tables,
    name: "index-gather",
    title: "a load of 10⁷ a PE, by batchLoad",
    ours: phyllo(indexGather),
    peer: baleTable("ig"),
    rounds: 3,
    target: { ratio: 0.2 },
  },
  {
    ...tables,
    name: "random-permutation",
    title: "an element of a random permutation",
    ours: phyllo(randomPermutation),
    peer: bale("randperm", (size) => ({ operations: size })),
    sizes: [1e6],
    target: { ratio: 0.5 },
  },
  {
    name: "random-access",
    title: "HPCC RandomAccess updates, a PE",
    ours: phyllo(randomAccess),
    peer: shmem("random-access"),
    sizes: [2 ** 22],
    counts: "words in all",
    unit: "rate",
    pace: "run",
  },
];
