// For 2 PEs and about 10 GiB of memory.
import assert from "node:assert/strict";
import { activeMessage, Region } from "../../src/index.ts";
import { failure, spinUntil } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const GIB = 2 ** 30;

await suite(
  {
    async "a message carries 1 GiB, and refuses more"(world) {
      const ends = activeMessage(world, "ends", (bytes) => [bytes.length, bytes[0], bytes.at(-1)]);
      if (world.pe > 0) return;
      const bytes = new Uint8Array(GIB);
      [bytes[0], bytes[GIB - 1]] = [1, 2];
      assert.deepEqual(await ends.call(1, bytes), [GIB, 1, 2]);
      assert.throws(() => ends.send(1, new Uint8Array(1.5 * GIB)), failure("tensor", /1 GiB/));
    },

    async "a sender that ignores false is stopped at the limit, and loses nothing"(world) {
      Bun.gc(true);
      using go = await Region.create(world, "i32", 1);
      let count = 0;
      const block = activeMessage(world, "block", () => void count--);
      const bytes = new Uint8Array(2 ** 20);
      if (world.pe === 1) spinUntil(() => go.loadSync(1, 0) === 1);
      else {
        const flood = () => {
          for (; count < 2000; count++) block.send(1, bytes);
        };
        assert.throws(flood, failure("runtime", /1 GiB of messages wait .* Await team.flush/));
        go.storeSync(1, 0, 1);
      }
      await world.barrier();
      assert.equal(await world.allreduce(count), 0);
    },

    async "calls that pile up are refused at the limit, and the earlier ones are answered"(world) {
      Bun.gc(true);
      using go = await Region.create(world, "i32", 1);
      const measure = activeMessage(world, "measure", (bytes) => bytes.length);
      if (world.pe === 1) return spinUntil(() => go.loadSync(1, 0) === 1, 60);
      const bytes = new Uint8Array(2 ** 20);
      const calls = Array.from({ length: 4200 }, () => measure.call(1, bytes));
      const outcomes = Promise.allSettled([...calls, measure.callAll(bytes)]);
      go.storeSync(1, 0, 1);
      const results = await outcomes;
      const answered = results.findIndex(({ value }) => value !== bytes.length);
      assert.ok(answered >= 4095 && answered < 4200, `${answered} calls were answered`);
      const isRefusal = failure("runtime", /4 GiB of messages wait .* Await some calls/);
      for (const { reason } of results.slice(answered)) assert.ok(isRefusal(reason));
      assert.equal(await measure.call(1, bytes), bytes.length);
    },

    async "a region above 4 GiB is reached in pieces"(world) {
      Bun.gc(true);
      const length = 4 * GIB + 4096;
      const region = await Region.create(world, "u8", length);
      assert.throws(() => region.local, failure("tensor", /localView/));
      await region.put(1 - world.pe, length - 3, Uint8Array.of(1, 2));
      region.fetchAddSync(1 - world.pe, length - 1, 3);
      await world.barrier();
      const tail = region.localView(length - 3, 3);
      assert.deepEqual(tail, Uint8Array.of(1, 2, 3));
      assert.equal(await region.waitUntil(length - 1, "==", 3), 3);
      await region.free();
      assert.equal(tail.length, 0);
    },
  },
  { timeoutMs: 80_000 },
);
