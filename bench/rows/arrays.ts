import assert from "node:assert/strict";
import { AtomicArray, ReadOnlyArray } from "phyllo";
import { custom, onBothTransports, phyllo, timeHere } from "../harness/ours.ts";
import { type Kernel, MiB, type Row } from "../harness/row.ts";
import { checkEach, randomIndices, residentBytes } from "../harness/tools.ts";
import { histogram } from "./irregular.ts";

/** PE 0 iterates over the part of PE 1. */
const forAwait: Kernel = async (world, size) => {
  const array = await ReadOnlyArray.create(world, "f64", size * world.size, { fill: (index) => index });
  let next = size;
  return {
    async run() {
      next = size;
      if (world.pe === 0) for await (const value of array.subarray(size, 2 * size)) if (value === next) next++;
    },
    check: () => assert.equal(next, world.pe === 0 ? 2 * size : size),
  };
};

/** PE 0 makes `size` calls on PE 1's part without awaiting. The figure is the larger growth of the two PEs' memory. */
const applyLoop: Kernel = async (world, size) => {
  const part = 1024;
  const array = await AtomicArray.create(world, "u32", part * world.size);
  const before = residentBytes("VmRSS");
  const applyAll = () => {
    for (let i = 0; i < size; i++) array.applyAdd(part + (i & (part - 1)), 1);
  };
  return {
    prepare: () => array.local.fill(0),
    async run() {
      if (world.pe === 0) applyAll();
      await world.barrier();
      return residentBytes("VmHWM") - before;
    },
    check: () => checkEach(array.local, (i) => (world.pe === 1 ? Math.ceil((size - i) / part) : 0)),
  };
};

/** A sum that is the same in any order of the keys, but changes if one is lost or altered. */
function checksum(keys: Uint32Array): number {
  let sum = 0;
  for (let i = 0; i < keys.length; i++) sum = (sum + Math.imul(keys[i], keys[i] | 1)) | 0;
  return sum;
}

function checkAscending(keys: Uint32Array): void {
  for (let i = 1; i < keys.length; i++) if (keys[i - 1] > keys[i]) throw new Error(`key ${i} is out of order`);
}

const sort: Kernel = async (world, size) => {
  const array = await AtomicArray.create(world, "u32", size);
  const keys = randomIndices(world.pe, array.local.length, 2 ** 32);
  const before = await world.allreduce(checksum(keys));
  return {
    prepare: () => array.local.set(keys),
    run: () => array.sort(),
    async check() {
      checkAscending(array.local);
      checkAscending(Uint32Array.from((await world.allgather([array.local[0], array.local.at(-1) as number])).flat()));
      assert.equal((await world.allreduce(checksum(array.local))) | 0, before | 0);
    },
    free: () => array.free(),
  };
};

const bunSort = custom("Uint32Array.sort", async (_, size) => {
  const keys = randomIndices(0, size, 2 ** 32);
  const seconds = await timeHere(() => keys.sort());
  checkAscending(keys);
  return seconds;
});

const scan: Kernel = async (world, size) => {
  const array = await AtomicArray.create(world, "f64", size);
  const first = array.globalIndex(0);
  return {
    prepare: () => array.local.fill(1),
    run: () => array.scan(),
    check: () => checkEach(array.local, (i) => first + i + 1),
    free: () => array.free(),
  };
};

/** A histogram with as many updates as entries. The figure is the time of the whole batch. */
const growingHistogram: Kernel = async (world, size) => {
  const each = Math.floor(size / world.size);
  return { ...(await histogram("batch", each)(world, each)), operations: 1 };
};

function scaling(name: string, kernel: Kernel): Row {
  return {
    name: `scaling-${name}`,
    title: `${name}, beside a tenth of the data`,
    ours: phyllo(kernel),
    peer: phyllo((world, size) => kernel(world, size / 10), { label: "Phyllo, 10⁷" }),
    sizes: [1e8],
    counts: "elements",
    pace: "run",
    rounds: 3,
    target: { ratio: 12 },
  };
}

export const arrayRows: Row[] = [
  ...onBothTransports((transport) => [
    {
      name: "for-await",
      title: "for await over another PE's elements",
      ours: phyllo(forAwait, { transport }),
      sizes: [1e6],
      counts: "elements",
      pace: "run",
      target: { figure: 0.3 },
    },
    {
      name: "apply-loop",
      title: "memory that a loop of applyAdd adds to a PE",
      ours: phyllo(applyLoop, { transport }),
      sizes: [1e9],
      counts: "calls",
      unit: "memory",
      pace: "long",
      target: { figure: 64 * MiB },
    },
  ]),
  {
    name: "sort",
    title: "sort of random u32",
    ours: phyllo(sort),
    peer: bunSort,
    sizes: [1e7],
    counts: "elements",
    pace: "run",
    target: { ratio: 0.5 },
  },
  scaling("sort", sort),
  scaling("scan", scan),
  scaling("histogram", growingHistogram),
];
