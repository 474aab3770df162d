// What could go wrong only over libfabric, and a short tour of every layer for the systems where a job is slow.
import assert from "node:assert/strict";
import { activeMessage, Region } from "../../src/index.ts";
import { suite } from "../support/suite.ts";

const next = (world) => (world.pe + 1) % world.size;
const previous = (world) => (world.pe + world.size - 1) % world.size;
const range = (count) => [...Array(count).keys()];
const same = (a, b) =>
  assert.ok(Buffer.compare(new Uint8Array(a.slice().buffer), new Uint8Array(b.slice().buffer)) === 0);

function pattern(seed, into) {
  for (let index = 0; index < into.length; index++) into[index] = Math.imul(index + 1, 2654435761) + seed;
  return into;
}

await suite(
  {
    "transfers of every size arrive whole, from JavaScript's memory and from the heap": async (world) => {
      const region = await Region.create(world, "u32", 700_003);
      for (const make of [
        (length) => new Uint32Array(length),
        (length) => world.buffer("u32", length + 5).subarray(5),
      ]) {
        for (const length of [1, 1025, 4096, 131_073, 700_000]) {
          const source = pattern(world.pe, make(length));
          await region.put(next(world), 3, source);
          same(await region.get(next(world), 3, make(length)), source);
          await world.barrier();
          same(region.local.subarray(3, 3 + length), pattern(previous(world), new Uint32Array(length)));
          await world.barrier();
        }
      }
      await region.free();
    },

    "more operations than the provider has room for all finish, and a blocking one passes them": async (world) => {
      const region = await Region.create(world, "i32", 600);
      await Promise.all(range(600).map((index) => region.put(next(world), index, Int32Array.of(-index))));
      const gets = range(600).map((index) => region.get(next(world), index, 1));
      assert.equal(region.getSync(next(world), 7, 1)[0], -7);
      assert.deepEqual(
        (await Promise.all(gets)).map(([value]) => value),
        range(600).map((index) => 0 - index),
      );
      await region.free();
    },

    "no atomic of any type is lost among the owner, its local peers and other hosts": async (world) => {
      for (const dtype of ["i8", "u16", "i32", "u64", "f32", "f64"]) {
        const region = await Region.create(world, dtype, 3);
        const tickets = await Promise.all(range(12).map(() => region.fetchAdd(0, 0, 1)));
        await region.fetchMax(0, 1, world.pe + 1);
        if (dtype[0] !== "u") await region.fetchMin(0, 2, -1 - world.pe);
        const all = (await world.allgather(tickets.map(Number))).flat();
        assert.deepEqual(
          all.sort((a, b) => a - b),
          range(12 * world.size),
          dtype,
        );
        assert.equal(Number(await region.load(0, 1)), world.size);
        assert.equal(Number(await region.load(0, 2)), dtype[0] === "u" ? 0 : -world.size);
        await region.free();
      }
    },

    "float min and max keep NaN, and floats compare by their bits": async (world) => {
      for (const dtype of ["f32", "f64"]) {
        const [region, pe] = [await Region.create(world, dtype, 2), next(world)];
        assert.equal(await region.compareExchange(pe, 0, -0, 5), 0);
        assert.equal(await region.fetchMin(pe, 0, -0), 0);
        assert.equal(await region.fetchMax(pe, 0, Number.NaN), -0);
        assert.equal(await region.fetchMin(pe, 0, 1), Number.NaN);
        await region.store(pe, 1, Number.NaN);
        assert.equal(await region.compareExchange(pe, 1, Number.NaN, 2), Number.NaN);
        assert.deepEqual([await region.load(pe, 0), await region.load(pe, 1)], [Number.NaN, 2]);
        await region.free();
      }
    },

    "whoever sees a signal sees its data": async (world) => {
      const [data, signal] = [await Region.create(world, "u32", 8 * 20_000), await Region.create(world, "u32", 1)];
      for (const round of range(8)) {
        const source = pattern(round, new Uint32Array(20_000));
        const put = data.putWithSignal(next(world), round * 20_000, source, { region: signal, offset: 0, add: 1 });
        await signal.waitUntil(0, ">", round);
        same(data.local.subarray(round * 20_000, (round + 1) * 20_000), source);
        await put;
      }
      await data.free();
      await signal.free();
    },

    "a PE that sleeps in waitUntil sees a put, and the release of its handle": async (world) => {
      const region = await Region.create(world, "u8", 2);
      const clone = region.clone();
      const doomed = assert.rejects(clone.waitUntil(1, "==", 1), /released/);
      if (world.pe === 0) Bun.sleep(30).then(() => region.put(next(world), 0, Uint8Array.of(7)));
      if (previous(world) === 0) assert.equal(await region.waitUntil(0, "!=", 0), 7);
      await world.barrier();
      setTimeout(() => clone.release(), 30);
      await doomed;
      await region.free();
    },

    "short messages do not overtake long ones, past the end of the credit": async (world) => {
      const seen = [];
      const lengths = range(90).map((index) => [100_000, 1, 9000][index % 3]);
      const message = activeMessage(world, "order", (index, bytes) => void seen.push([index, bytes.length]));
      for (const [index, length] of lengths.entries()) {
        if (!message.send(next(world), index, new Uint8Array(length))) await world.flush();
        await world.yield();
      }
      await world.barrier();
      assert.deepEqual(seen, [...lengths.entries()]);
    },

    "a full message channel does not hold up one-sided calls": async (world) => {
      const region = await Region.create(world, "u32", 1);
      const lengths = [];
      const flood = activeMessage(world, "flood", (part) => void lengths.push(part.length));
      await world.barrier();
      if (world.pe === 0) {
        for (const _ of range(3)) flood.send(next(world), new Uint8Array(1 << 20));
        await world.yield();
        await region.store(next(world), 0, 1);
      }
      if (previous(world) === 0) while (Atomics.load(region.local, 0) === 0);
      await world.barrier();
      assert.deepEqual(lengths, previous(world) === 0 ? Array(3).fill(1 << 20) : []);
      await region.free();
    },

    "a PE that loops on calls that finish at once still serves its peers": async (world) => {
      const region = await Region.create(world, "u32", 1);
      if (world.pe === 0) {
        // By then the loop is under way.
        await Bun.sleep(20);
        for (const count of range(200)) await region.put(next(world), 0, Uint32Array.of(count + 1));
      }
      const seen = new Uint32Array(1);
      if (previous(world) === 0) {
        const deadline = performance.now() + 30_000;
        while (region.getSync(world.pe, 0, seen)[0] < 200)
          assert.ok(performance.now() < deadline, "puts are not served");
      }
      await region.free();
    },

    "every PE calls every other": async (world) => {
      const echo = activeMessage(world, "echo", (from) => 1000 * from + world.pe);
      assert.deepEqual(
        await echo.callAll(world.pe),
        range(world.size).map((pe) => 1000 * world.pe + pe),
      );
    },
  },
  { timeoutMs: 120_000 },
);
