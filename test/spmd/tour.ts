// Arrays and collectives in brief, for the systems where their own suites would take too long.
import assert from "node:assert/strict";
import { AtomicArray } from "../../src/index.ts";
import { suite } from "../support/suite.ts";

const range = (count) => [...Array(count).keys()];

await suite(
  {
    "batches update and gather an array": async (world) => {
      for (const distribution of ["block", "cyclic"]) {
        const counts = await AtomicArray.create(world, "u32", 1000, { distribution });
        const indices = Uint32Array.from({ length: 50_000 }, (_, index) => (index * 7) % 1000);
        await counts.batchAdd(indices, 1);
        counts.applyAdd(999, 2);
        await world.barrier();
        assert.equal(await counts.sum(), 50_002 * world.size);
        assert.deepEqual(
          [...(await counts.batchLoad([0, 500, 999]))],
          [50, 50, 52].map((count) => count * world.size),
        );
        await counts.free();
      }
    },

    "collectives carry small and large values": async (world) => {
      const { pe, size } = world;
      assert.equal(await world.allreduce(pe + 1), (size * (size + 1)) / 2);
      const sums = await world.allreduce(Float64Array.from({ length: 200_000 }, (_, index) => index + pe));
      assert.ok(sums.every((sum, index) => sum === index * size + (size * (size - 1)) / 2));
      const words = await world.broadcastInto(new Int32Array(300_000).fill(pe), size - 1);
      assert.ok(words.every((word) => word === size - 1));
      assert.deepEqual(
        await world.alltoall(range(size).map((to) => [pe, to])),
        range(size).map((from) => [from, pe]),
      );
    },

    "a team works apart from the rest": async (world) => {
      const team = await world.split(world.pe % 2);
      assert.deepEqual(
        await team.allgather(world.pe),
        range(world.size).filter((pe) => pe % 2 === world.pe % 2),
      );
    },
  },
  { timeoutMs: 120_000 },
);
