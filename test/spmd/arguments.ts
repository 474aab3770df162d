// What one-sided calls take from the program, and what they refuse.
import { jscDescribe } from "bun:jsc";
import assert from "node:assert/strict";
import fc from "fast-check";
import { AtomicArray, activeMessage, LocalLockArray, OneSidedRegion, Region } from "../../src/index.ts";
import { failure, next, range } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

function detached() {
  const view = new Uint32Array(4).fill(7);
  view.buffer.transfer();
  return view;
}

function shrunk() {
  const buffer = new ArrayBuffer(16, { maxByteLength: 16 });
  const view = new Uint32Array(buffer, 0, 4);
  buffer.resize(8);
  return view;
}

await suite({
  async "a region's puts take a small source at the call"(world) {
    const [region, ready] = [await Region.create(world, "u32", 1 << 15), await Region.create(world, "u32", 1)];
    const [to, scratch, puts] = [next(world), new Uint32Array(1 << 16), []];
    for (const i of range(200)) {
      scratch[0] = scratch[5] = scratch[60_000] = i;
      const one = scratch.subarray(0, 1);
      puts.push(
        region.put(to, i, one),
        region.put(to, 200 + i, scratch, 5, 1),
        region.putStrided(to, 400 + i, scratch, { count: 2, stride: 200, localStride: 60_000 }),
        region.putWithSignal(to, 800 + i, one, { region: ready, offset: 0, add: 1 }),
      );
    }
    puts.push(region.put(to, 1 << 14, scratch.subarray(0, 1 << 14).fill(9)));
    scratch.fill(0);
    await Promise.all(puts);
    await world.barrier();
    assert.deepEqual(
      [...region.localView(0, 1000)],
      range(1000).map((i) => i % 200),
    );
    assert.deepEqual(region.localView(1 << 14, 1 << 14), new Uint32Array(1 << 14).fill(9));
  },

  async "an array's calls take small sources and indices at the call"(world) {
    for (const Kind of [AtomicArray, LocalLockArray]) {
      const array = await Kind.create(world, "u8", 600, { distribution: "cyclic" });
      // A Buffer's `slice` would be no copy.
      const [index, value, expected, calls] = [new Uint32Array(1), Buffer.alloc(1), Buffer.alloc(1), []];
      for (const i of world.pe === 0 ? range(200) : []) {
        calls.push(array.put(i, value.fill(i)), array.batchAdd(index.fill(200 + i), value));
        calls.push(array.batchCompareExchange(index.fill(400 + i), expected.fill(0), value));
        expected.fill(1);
      }
      await Promise.all(calls);
      await world.barrier();
      assert.deepEqual(
        [...(await array.get(0, 600))],
        range(600).map((i) => i % 200),
      );
    }
  },

  async "a detached or shrunk view is refused, and raises no signal"(world) {
    const [region, ready] = [await Region.create(world, "u32", 4), await Region.create(world, "u32", 1)];
    const [own, array] = [OneSidedRegion.create(world, "u32", 4), await AtomicArray.create(world, "u32", 4)];
    const echo = activeMessage(world, "echo", (value) => value);
    const gone = failure("runtime", /freed or transferred, or has shrunk/);
    for (const view of [detached(), shrunk()]) {
      const calls = {
        put: [view],
        get: [view],
        putStrided: [view, { count: 0 }],
        getStrided: [view, { count: 0 }],
        putWithSignal: [view, { region: ready, offset: 0, add: 1 }],
      };
      for (const [name, args] of Object.entries(calls)) {
        await assert.rejects(region[name](next(world), 0, ...args), gone);
        assert.throws(() => region[`${name}Sync`](next(world), 0, ...args), gone);
      }
      await assert.rejects(own.put(0, view), gone);
      await assert.rejects(array.put(0, view), gone);
      await assert.rejects(array.get(0, view), gone);
      await assert.rejects(array.batchAdd(view, 1), gone);
      await assert.rejects(world.allgatherFlat(view), gone);
      await assert.rejects(echo.call(0, view), failure("tensor", /args\[0\] is detached/));
    }
    const bytes = new Uint8Array(4);
    bytes.buffer.transfer();
    await assert.rejects(array.batchAdd(bytes, 1), gone);
    await world.barrier();
    assert.equal(ready.local[0], 0);
  },

  async "a typed array's own properties travel"(world) {
    const echo = activeMessage(world, "tensor", (value) => value);
    for (const length of [0, 6, 1000, 1 << 18]) {
      const tensor = Object.assign(new Float32Array(length).fill(1), { shape: [length, 1], "my name": "w" });
      const copies = [
        await echo.call(next(world), tensor),
        (await echo.call(next(world), { tensor })).tensor,
        await world.broadcast(tensor, 0),
        ...(await world.allgather(tensor)),
        ...(await world.alltoall(world.worldPes.map(() => tensor))),
      ];
      for (const copy of copies) {
        assert.deepEqual([copy.length, copy.shape, copy["my name"]], [length, [length, 1], "w"]);
        assert.ok(copy.every((element) => element === 1));
      }
      const send = (properties) => echo.call(0, Object.assign(new Uint8Array(length), properties));
      await assert.rejects(send({ free() {} }), failure("tensor", /args\[0\]\.free is a function/));
      await assert.rejects(send({ [Symbol("tag")]: 1 }), failure("tensor", /has the property Symbol\(tag\)/));
    }
  },

  async "arrays and regions do not pass for typed arrays"(world) {
    const array = await AtomicArray.create(world, "f64", 3, { fill: 7 });
    const regions = [await Region.create(world, "f64", 3), OneSidedRegion.create(world, "f64", 3)];
    const refused = failure("tensor", /is not a typed array, so it cannot be .* Use get, put, load or store/);
    for (const handle of [array, array.subarray(1), await LocalLockArray.create(world, "u8", 3), ...regions]) {
      assert.throws(() => new Uint32Array(handle), refused);
      assert.throws(() => new Float64Array(3).set(handle), refused);
      assert.throws(() => Array.from(handle), refused);
      assert.throws(() => handle[1], refused);
      assert.throws(() => Reflect.set(handle, 1, 9), refused);
      handle.label = "mine";
      assert.equal(handle.label, "mine");
    }
    // The engine gives every array a slow form once it has seen certain kinds of prototype.
    assert.doesNotMatch(jscDescribe([1, 2, 3]), /SlowPut/);
  },

  async "zip pairs equal indices or refuses, on all PEs alike"(world) {
    const distribution = fc.oneof(
      fc.constantFrom("block", "cyclic"),
      fc.record({ blockSize: fc.integer({ min: 1, max: 4 }) }),
    );
    const side = fc.record({ distribution, begin: fc.nat(4), extra: fc.constantFrom(0, 0, 0, 1) });
    let accepted = 0;
    for (const [length, ...sides] of fc.sample(fc.tuple(fc.nat(14), side, side), { seed: 3, numRuns: 60 })) {
      const views = [];
      for (const { distribution, begin, extra } of sides) {
        const array = await AtomicArray.create(world, "i32", 20, { distribution, fill: (index) => index - begin });
        views.push(array.subarray(begin, begin + length + extra));
      }
      const [a, b] = views;
      if (a.length !== b.length || range(a.length).some((index) => a.owner(index) !== b.owner(index))) {
        assert.throws(() => a.localIter().zip(b.localIter()), failure("tensor", /one length and layout/));
      } else {
        assert.deepEqual(
          await a.localIter().zip(b.localIter()).collect(),
          [...a.local].map((value) => [value, value]),
        );
        accepted++;
      }
    }
    assert.ok(accepted > 2 && accepted < 58);
  },

  async "zip pairs chunks with the rows that they stand for"(world) {
    const points = await AtomicArray.create(world, "u32", 30, {
      distribution: { blockSize: 3 },
      fill: (i) => (i / 3) | 0,
    });
    const masses = await AtomicArray.create(world, "u32", 10, { distribution: "cyclic", fill: (i) => i });
    const pairs = await points.localIter().chunks(3).zip(masses.localIter()).collect();
    assert.deepEqual(
      pairs,
      [...masses.local].map((row) => [[row, row, row], row]),
    );
    assert.throws(
      () => points.localIter().chunks(2).zip(masses.localIter()),
      failure("tensor", /one length and layout/),
    );
  },

  async "an iterator's sum of integers is exact or an error"(world) {
    const array = await AtomicArray.create(world, "u32", 2 ** 21 + 1, { fill: 2 ** 32 - 1 });
    await assert.rejects(array.distIter().sum(), failure("tensor", /no longer exact/));
    assert.equal(
      await array
        .distIter()
        .take(2 ** 10)
        .sum(),
      2 ** 42 - 2 ** 10,
    );
  },
});
