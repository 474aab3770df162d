// Arrays past the limits of 32-bit indices and of typed arrays. Run on 2 PEs, it needs about 7 GiB.
import assert from "node:assert/strict";
import { totalmem } from "node:os";
import { AtomicArray, UnsafeArray } from "../../src/index.ts";
import { refuses } from "../support/arrays.ts";
import { suite } from "../support/suite.ts";

const [GIB, LENGTH] = [2 ** 30, 2 ** 32 + 1001];

await suite(
  {
    "an array may have more than 2^32 elements": async (world) => {
      const array = await AtomicArray.create(world, "u8", LENGTH, { distribution: "cyclic" });
      const far = [2 ** 32 - 1, 2 ** 32, 2 ** 32 + 1, LENGTH - 1];
      for (const index of far) array.applyAdd(index, 1);
      await array.batchAdd(far, 2);
      await array.batchAdd(BigUint64Array.from(far, BigInt), 3);
      await world.barrier();
      const each = 6 * world.size;
      assert.deepEqual([...(await array.batchLoad([0, 1, ...far]))], [0, 0, each, each, each, each]);
      assert.deepEqual([...array.getSync(2 ** 32 - 2, 5)], [0, each, each, each, 0]);
      assert.deepEqual([array.loadSync(2 ** 32), await array.load(2 ** 32 + 2)], [each, 0]);
      assert.equal(array.owner(2 ** 32 + 1), (2 ** 32 + 1) % world.size);
      if (world.pe === 0) assert.equal(await array.sum(), 4 * each);
      const tail = array.subarray(2 ** 32 - 5000);
      await tail.sort();
      await tail.scan();
      const lastFour = await tail
        .distIter()
        .filter(Boolean)
        .map((_, index) => index)
        .collect("u32");
      assert.deepEqual([...(await lastFour.get(0, lastFour.length))], [5997, 5998, 5999, 6000]);
      assert.equal(await array.load(LENGTH - 1), 4 * each);
      await refuses(() => array.get(0, LENGTH), "tensor", /at most 4 GiB/);
      await array.free();
    },

    "a part may be over 4 GiB, and a transfer over 2 GiB": async (world) => {
      const length = LENGTH + 7;
      const fill = 5;
      const array = await UnsafeArray.create(world, "u8", length, { distribution: { blockSize: LENGTH }, fill });
      if (world.pe === 0) await refuses(() => array.local, "tensor", /localView/);
      const [bytes, begin] = [2 * GIB + 4099, length - 2 * GIB - 4099];
      const marks = [0, 2 * GIB - 1, 2 * GIB, bytes - 9, bytes - 1];
      if (world.pe === world.size - 1) {
        const data = new Uint8Array(bytes);
        for (const [number, at] of marks.entries()) data[at] = number + 1;
        await array.put(begin, data);
        await array.batchAdd(
          marks.map((at) => begin + at),
          10,
        );
        await array.get(begin, data);
        assert.deepEqual(
          marks.map((at) => data[at]),
          [11, 12, 13, 14, 15],
        );
        assert.equal(await array.sum(), fill * begin + 65);
      }
      await world.barrier();
      const end = world.pe === 0 ? array.localView(LENGTH - 3, 3) : undefined;
      if (end) assert.deepEqual([...end], [0, 14, 0]);
      await array.free();
      assert.equal(end?.length ?? 0, 0);
    },

    "a length that the machine cannot hold is an error": async (world) => {
      for (const bytes of [1.5 * totalmem() * world.size, 2 ** 53 - 1]) {
        await refuses(() => AtomicArray.create(world, "u8", Math.floor(bytes)), "runtime", /could not allocate/);
      }
      using small = await AtomicArray.create(world, "u8", 10, { fill: 1 });
      assert.equal(await small.sum(), 10);
    },
  },
  { timeoutMs: 180_000 },
);
