// What the locks of LocalLockArray and GlobalLockArray keep apart, and what they let through.
import assert from "node:assert/strict";
import { GlobalLockArray, LocalLockArray, Region } from "../../src/index.ts";
import { refuses, spinUntil } from "../support/arrays.ts";
import { suite } from "../support/suite.ts";

/** Several frames' worth. */
const PART = 40_000;
const uniform = (values) => values.every((value) => value === values[0]);

/** Counters on PE 0 that a body can block on. */
async function counters(world) {
  const region = await Region.create(world, "u32", 4);
  return {
    add: (at) => region.fetchAddSync(0, at, 1),
    read: (at) => region.loadSync(0, at),
    reach: (at, value) => spinUntil(() => region.loadSync(0, at) >= value),
    [Symbol.dispose]: () => region.release(),
  };
}

await suite({
  "nobody sees half of a body, a put or a batch on a part": async (world) => {
    for (const Kind of [LocalLockArray, GlobalLockArray]) {
      using array = await Kind.create(world, "u32", PART * world.size);
      for (let round = 0; round < 6; round++) {
        const begin = ((world.pe + round) % world.size) * PART;
        const indices = Uint32Array.from({ length: PART }, (_, at) => begin + at);
        await array.write((local) => {
          assert.ok(uniform(local));
          for (let at = 0; at < PART; at++) local[at]++;
        });
        await array.put(begin, new Uint32Array(PART).fill(round));
        assert.ok(uniform(await array.batchFetchAdd(indices, 1)));
        assert.ok(uniform(await array.get(begin, PART)));
        assert.equal((await array.subarray(begin, begin + PART).sum()) % PART, 0);
        assert.ok(await array.read(uniform));
      }
    }
  },

  "the global lock makes a call on several parts one step": async (world) => {
    using array = await GlobalLockArray.create(world, "u32", PART, { distribution: "cyclic" });
    const indices = Uint32Array.from({ length: PART }, (_, at) => at);
    for (let round = 0; round < 10; round++) {
      await (round % 2 ? array.batchAdd(indices, 1) : array.put(0, new Uint32Array(PART).fill(world.pe)));
      assert.ok(uniform(await array.get(0, PART)));
      assert.equal((await array.sum()) % PART, 0);
    }
  },

  "a global writer is alone": async (world) => {
    using count = await counters(world);
    using array = await GlobalLockArray.create(world, "u8", world.size);
    for (let round = 0; round < 10; round++) {
      await array.write(() => {
        assert.equal(count.add(0), count.read(1));
        Bun.sleepSync(1);
        count.add(1);
      });
      await array.read(() => assert.equal(count.read(0), count.read(1)));
    }
  },

  "global readers share the lock, and so do local writers of different parts": async (world) => {
    using count = await counters(world);
    using global = await GlobalLockArray.create(world, "u8", world.size);
    using local = await LocalLockArray.create(world, "u8", world.size);
    const meet = (at) => () => {
      count.add(at);
      count.reach(at, world.size);
    };
    await global.read(meet(0));
    await local.write(meet(1));
  },

  "a body holds up what its lock covers, and nothing else": async (world) => {
    if (world.size < 2) return;
    for (const Kind of [LocalLockArray, GlobalLockArray]) {
      using count = await counters(world);
      using array = await Kind.create(world, "u32", world.size);
      if (world.pe === 0) {
        await array.read((local) => {
          count.add(0);
          count.reach(1, 1);
          assert.equal(local[0], 0);
        });
      } else if (world.pe === 1) {
        count.reach(0, 1);
        assert.equal(await array.load(0), 0);
        if (Kind === LocalLockArray) await array.store(1, 1);
        let stored = false;
        const store = array.store(Kind === LocalLockArray ? 0 : 1, 5).then(() => (stored = true));
        await Bun.sleep(30);
        assert.equal(stored, false);
        count.add(1);
        await store;
      }
    }
  },

  "a stream of readers or writers starves nobody": async (world) => {
    for (const [stream, single] of [
      ["read", "write"],
      ["write", "read"],
    ]) {
      using count = await counters(world);
      using array = await GlobalLockArray.create(world, "u8", world.size);
      if (world.pe === 0) {
        count.reach(1, 3 * (world.size - 1));
        await array[single](() => count.add(0));
        continue;
      }
      // Two at a time, so that there is never a moment without a request.
      const loop = async () => {
        while (count.read(0) === 0)
          await array[stream](() => {
            count.add(1);
            Bun.sleepSync(2);
          });
      };
      await Promise.all([loop(), loop()]);
    }
  },

  "a blocking call runs the bodies that are ahead of it": async (world) => {
    using first = await GlobalLockArray.create(world, "u32", world.size);
    using second = await GlobalLockArray.create(world, "u32", world.size);
    const [written, other] = world.pe % 2 ? [first, second] : [second, first];
    for (let round = 1; round <= 10; round++) {
      const write = written.write((local) => local[0]++);
      other.loadSync(0);
      assert.equal(written.loadSync(world.pe), round);
      await write;
    }
  },

  "a blocking call runs no body of another array, whose calls keep their order": async (world) => {
    using first = await GlobalLockArray.create(world, "u32", world.size);
    using second = await GlobalLockArray.create(world, "u32", world.size);
    const [written, other] = world.pe % 2 ? [first, second] : [second, first];
    for (let round = 0; round < 3; round++) {
      let blocked = false;
      const write = written.write((local) => {
        local[0] = round;
        return blocked;
      });
      const later = written.fetchAdd(world.pe, 100);
      blocked = true;
      for (let call = 0; call < 20; call++) other.loadSync(call % world.size);
      blocked = false;
      assert.deepEqual([await write, await later], [false, round]);
    }
  },

  "applies from a PE that then computes hold no lock": async (world) => {
    using count = await counters(world);
    using array = await GlobalLockArray.create(world, "u32", 100_000, { distribution: "cyclic" });
    if (world.pe === 0) {
      for (let index = 0; index < 100_000; index++) array.applyAdd(index, 1);
      count.add(0);
      count.reach(1, world.size - 1);
    } else {
      count.reach(0, 1);
      await array.write(() => count.add(1));
    }
    await world.barrier();
    assert.equal(await array.sum(), 100_000);
  },

  "nor do applies that are dense enough for a table, or a loop over the array": async (world) => {
    const whileOthersWrite = async (Kind, length, work) => {
      using count = await counters(world);
      using array = await Kind.create(world, "u64", length);
      const compute = () => {
        count.add(0);
        count.reach(1, world.size - 1);
      };
      if (world.pe === 0) await work(array, compute);
      else {
        count.reach(0, 1);
        await array.batchAdd([0, length - 1], 1);
        count.add(1);
      }
      await world.barrier();
    };
    await whileOthersWrite(LocalLockArray, 32_768, (array, compute) => {
      // One more than fills the growing buffers, the last of which has two entries for each element.
      for (let call = 0; call < 87_361; call++) array.applyAdd(call % array.length, 1);
      compute();
    });
    await whileOthersWrite(GlobalLockArray, 4096, async (array, compute) => {
      for await (const _ of array) return compute();
    });
  },

  "global readers do not deadlock when scalar writes queue between them": async (world) => {
    const [rounds, readers] = [60, 4];
    using array = await GlobalLockArray.create(world, "u32", world.size);
    for (let round = 0; round < rounds; round++) {
      // Not on the first part, where a write would let the readers through one at a time.
      const writeAndRead = () => {
        for (let index = 1; index < world.size; index++) array.applyAdd(index, 1);
        return array.sum();
      };
      await Promise.all(Array.from({ length: readers }, writeAndRead));
    }
    await world.barrier();
    assert.equal(await array.sum(), rounds * readers * world.size * (world.size - 1));
  },

  "a body is synchronous, may not call its array, and loses its view": async (world) => {
    for (const Kind of [LocalLockArray, GlobalLockArray]) {
      using array = await Kind.create(world, "i32", 4 * world.size, { fill: 3 });
      assert.equal(array.local, undefined);
      assert.equal((await array.write((local) => local)).length, 0);
      await refuses(() => array.write(async () => {}), "runtime", /must be synchronous/);
      await refuses(() => array.read(() => Promise.resolve()), "runtime", /must be synchronous/);
      await refuses(() => array.read(() => array.loadSync(0)), "runtime", /whose lock it holds/);
      const write = refuses(() => array.write(() => array.applyAdd(0, 1)), "runtime", /whose lock it holds/);
      array.applyAdd(0, 0);
      await write;
      await assert.rejects(
        array.write(() => assert.fail("on purpose")),
        /on purpose/,
      );
      assert.equal(await array.sum(), 12 * world.size);
    }
  },
});
