// A row's size is the bytes of the whole f32 vector, which has one block for each PE. peers/mpi.c uses the same input.
import assert from "node:assert/strict";
import type { World } from "phyllo";
import { onBothTransports, phyllo } from "../harness/ours.ts";
import { mpi } from "../harness/peers.ts";
import { type Kernel, MiB, type Row, SHORT_SWEEP, SWEEP, type Target } from "../harness/row.ts";
import { checkEach } from "../harness/tools.ts";

type Vector = Float32Array<ArrayBuffer>;

interface Collective {
  call(): Promise<Vector | { data: Vector } | undefined>;
  /** How many elements this PE gets, and the value of each. */
  length: number;
  expected(index: number): number;
}

type Define = (world: World, data: Vector, block: number) => Collective;

const inputOf = (pe: number, index: number) => (index & 1023) + pe;
const sumOver = (pes: number, index: number) => pes * (index & 1023) + (pes * (pes - 1)) / 2;

const COLLECTIVES: Record<string, Define> = {
  allreduce: (world, data) => ({
    call: () => world.allreduce(data),
    length: data.length,
    expected: (i) => sumOver(world.size, i),
  }),
  reduce: (world, data) => ({
    call: () => world.reduce(data, 0),
    length: world.pe === 0 ? data.length : 0,
    expected: (i) => sumOver(world.size, i),
  }),
  scan: (world, data) => ({
    call: () => world.scan(data),
    length: data.length,
    expected: (i) => sumOver(world.pe + 1, i),
  }),
  broadcast: (world, data) => ({
    call: () => world.broadcastInto(data, 0),
    length: data.length,
    expected: (i) => inputOf(0, i),
  }),
  "reduce-scatter": (world, data, block, target = new Float32Array(block)) => ({
    call: () => world.reduceScatter(data, "sum", target),
    length: block,
    expected: (i) => sumOver(world.size, world.pe * block + i),
  }),
  allgather: (world, data, block, mine = data.subarray(0, block), target = new Float32Array(data.length)) => ({
    call: () => world.allgatherFlat(mine, target),
    length: data.length,
    expected: (i) => inputOf(Math.floor(i / block), i % block),
  }),
  gather: (world, data, block, mine = data.subarray(0, block), target = new Float32Array(data.length)) => ({
    call: () => world.gatherFlat(mine, 0, target),
    length: world.pe === 0 ? data.length : 0,
    expected: (i) => inputOf(Math.floor(i / block), i % block),
  }),
  scatter: (world, data, block, target = new Float32Array(block)) => ({
    call: () => world.scatterFlat(data, 0, undefined, target),
    length: block,
    expected: (i) => inputOf(0, world.pe * block + i),
  }),
  alltoall: (world, data, block, target = new Float32Array(data.length)) => ({
    call: () => world.alltoallFlat(data, undefined, target),
    length: data.length,
    expected: (i) => inputOf(Math.floor(i / block), world.pe * block + (i % block)),
  }),
};

const vectorKernel =
  (define: Define, inTeamBuffer = false): Kernel =>
  async (world, size) => {
    const block = Math.max(Math.floor(size / 4 / world.size), 1);
    const data = inTeamBuffer ? world.buffer("f32", block * world.size) : new Float32Array(block * world.size);
    const { call, length, expected } = define(world, data, block);
    const prepare = () => {
      for (let i = 0, pe = world.pe; i < data.length; i++) data[i] = inputOf(pe, i);
    };
    return {
      prepare,
      async run(count) {
        for (let i = 0; i < count; i++) await call();
      },
      // Repeated in-place sums overflow, so this checks a further call on fresh input.
      async check() {
        // Spoil the output first, or the right values of an earlier call would pass the check.
        data.fill(-1);
        await call();
        prepare();
        const result = (await call()) ?? new Float32Array(0);
        const elements = "data" in result ? result.data : result;
        assert.equal(elements.length, length);
        checkEach(elements, expected);
      },
    };
  };

const barrier: Kernel = async (world) => ({
  async run(count) {
    for (let i = 0; i < count; i++) await world.barrier();
  },
  // PE 0 arrives 2 ms late, so every PE must spend that long in the barriers.
  async check() {
    const start = performance.now();
    await world.barrier();
    if (world.pe === 0) Bun.sleepSync(2);
    await world.barrier();
    assert(performance.now() - start >= 1.9);
  },
});

const scalarAllreduce: Kernel = async (world) => {
  let total = 0;
  return {
    async run(count) {
      let sum = 0;
      for (let i = 0; i < count; i++) sum += await world.allreduce(1);
      total = sum;
    },
    check: (count) => assert.equal(total, count * world.size),
  };
};

const whenLarge = (ratio: number): Record<number, Target> => ({
  [MiB]: { ratio },
  [8 * MiB]: { ratio: 1 },
  [64 * MiB]: { ratio },
});

const bufferRow: Row = {
  name: "allreduce-buffer",
  title: "allreduce of f32 in team.buffer memory",
  ours: phyllo(vectorKernel(COLLECTIVES.allreduce, true)),
  peer: mpi("allreduce"),
  sizes: SWEEP,
  targets: whenLarge(0.3),
};

export const collectiveRows = onBothTransports((transport) => {
  const overTcp = transport === "fabric";
  const row = (name: string, title: string, kernel: Kernel): Row => ({
    name,
    title,
    ours: phyllo(kernel, { transport }),
    peer: mpi(name, { overTcp }),
  });
  const target = overTcp ? undefined : { ratio: 1.3 };
  return [
    { ...row("barrier", "barrier", barrier), target },
    { ...row("allreduce-scalar", "allreduce of one number", scalarAllreduce), target },
    ...(overTcp ? [] : [bufferRow]),
    ...Object.entries(COLLECTIVES).map(([name, define]) => ({
      ...row(name, `${name} of f32`, vectorKernel(define)),
      sizes: overTcp ? SHORT_SWEEP : SWEEP,
      rounds: name === "allreduce" ? undefined : 3,
      targets: name === "allreduce" ? whenLarge(overTcp ? 1 : 0.7) : undefined,
    })),
  ];
});
