// Element operations: contention, order, long batches, arithmetic and bad arguments.
import assert from "node:assert/strict";
import { AtomicArray, ReadOnlyArray, Region, registerReduction, UnsafeArray } from "../../src/index.ts";
import {
  combine,
  fromWord,
  KINDS,
  LAYOUTS,
  makeArray,
  random,
  refuses,
  SAFE_KINDS,
  spinUntil,
  TYPED,
} from "../support/arrays.ts";
import { suite } from "../support/suite.ts";

const WRITABLE = [...SAFE_KINDS, "unsafe"];
const iota = (length) => Uint32Array.from({ length }, (_, index) => index);

await suite({
  "contended fetchAdd hands out every ticket once": async (world) => {
    for (const kind of SAFE_KINDS) {
      for (const dtype of ["u32", "f64"]) {
        using counter = await KINDS[kind].create(world, dtype, 1);
        const tickets = [];
        for (let round = 0; round < 20; round++) {
          tickets.push(await counter.fetchAdd(0, 1));
          tickets.push(...(await Promise.all(Array.from({ length: 9 }, () => counter.fetchAdd(0, 1)))));
          tickets.push(...(await counter.batchFetchAdd(new Uint32Array(200), 1)));
        }
        const all = Uint32Array.from((await world.allgather(tickets)).flat()).sort();
        assert.deepEqual(all, iota(4200 * world.size));
      }
    }
  },

  "no update is lost, in tables small enough to combine or not": async (world) => {
    for (const kind of SAFE_KINDS) {
      for (const length of [7, 50_021]) {
        using table = await KINDS[kind].create(world, "i64", length, { distribution: "cyclic" });
        const next = random(length);
        const indices = Uint32Array.from({ length: 70_000 }, () => next() % length);
        const expected = new BigInt64Array(length);
        for (const index of indices) expected[index] += BigInt(world.size * (3 + 1 - 2));
        const batch = table.batchAdd(indices, 3);
        for (const index of indices) table.applyAdd(index, 1n);
        for (const index of indices) table.applySub(index, 2);
        await batch;
        await world.barrier();
        assert.deepEqual(await table.get(0, length), expected);
        const shifted = indices.map((index) => index % (length - 2));
        const loaded = new BigInt64Array(shifted.length).map((_, at) => expected[shifted[at] + 2]);
        assert.deepEqual(await table.subarray(2).batchLoad(shifted), loaded);
      }
    }
  },

  "a batch on an UnsafeArray never undoes an update of an element that it does not name": async (world) => {
    for (const [op, length, rounds] of [
      ["batchAdd", 3000, 200],
      ["batchMax", 3000, 200],
      ["batchAdd", 300_000, 5],
    ]) {
      using table = await UnsafeArray.create(world, "i32", length, { distribution: "cyclic" });
      using finished = await Region.create(world, "i32", 1);
      const { local } = table;
      const expected = new Int32Array(local.length);
      if (world.pe === 0) {
        const firstOnly = new Uint32Array(2 * length);
        for (let round = 0; round < rounds; round++) await table[op](firstOnly, 1);
        expected[0] = op === "batchAdd" ? rounds * firstOnly.length : 1;
        finished.storeSync(world.size - 1, 0, 1);
      } else if (world.pe === world.size - 1) {
        spinUntil(() => {
          for (let i = 0; i < local.length; i++) local[i]++;
          expected[0]++;
          return finished.loadSync(world.pe, 0) === 1;
        });
        expected.fill(expected[0]);
      }
      await world.barrier();
      assert.ok(Bun.deepEquals(local, expected), `${op} of ${length} elements lost an update`);
    }
  },

  "one operand for a long table adds up, past any count and with wrap-around": async (world) => {
    const hits = [255, 256, 257, 512, 70_000];
    for (const [round, [dtype, Elements]] of [
      ["i16", Int16Array],
      ["u32", Uint32Array],
      ["i64", BigInt64Array],
      ["u64", BigUint64Array],
    ].entries()) {
      const length = 2 ** 20 / Elements.BYTES_PER_ELEMENT + 1003;
      const kind = SAFE_KINDS[round % SAFE_KINDS.length];
      using table = await makeArray(world, kind, LAYOUTS[(round + 2) % LAYOUTS.length], new Elements(length + 2));
      const next = random(length);
      const indices = Uint32Array.from({ length }, () => 4 + (next() % (length - 4)));
      let at = 0;
      for (const [place, count] of hits.entries()) {
        indices.fill(place < 4 ? place : length - 1, at, at + count);
        at += count;
      }
      const expected = new Elements(length + 2);
      const step = world.size * (-30_001 - 7);
      for (const index of indices) expected[index + 2] += dtype.endsWith("64") ? BigInt(step) : step;
      await table.subarray(2).batchSub(indices, 7);
      await table.subarray(2).batchAdd(indices, fromWord(dtype, -30_001n));
      indices[length - 1] = length;
      await refuses(() => table.subarray(2).batchAdd(indices, 1), "tensor", new RegExp(`at position ${length - 1} `));
      await world.barrier();
      assert.deepEqual(await table.get(0, length + 2), expected);
    }
  },

  "every duplicate in a batch applies, whatever the operation": async (world) => {
    for (const [number, op] of ["add", "sub", "mul", "min", "max", "and", "or", "xor", "shl"].entries()) {
      for (const dtype of ["i8", "u16", "i32", "u64"]) {
        const next = random(number);
        const draw = () =>
          fromWord(
            dtype,
            op === "shl" ? BigInt(next() % 400 === 0) : (BigInt(next()) << 32n) | (BigInt(next() | 1) & 0xffffffffn),
          );
        const whole = TYPED[dtype].from({ length: 40 }, draw);
        using array = await makeArray(world, "atomic", LAYOUTS[number % 4], whole);
        // The last indices of the view are never named, and must keep their values.
        const [view, model] = [array.subarray(3, 38), whole.subarray(3, 38)];
        const indices = Uint32Array.from({ length: 1100 }, () => next() % 30);
        const values = TYPED[dtype].from({ length: 1100 }, draw);
        for (const [at, index] of indices.entries()) model[index] = combine(dtype, op, model[index], values[at]);
        if (world.pe === number % world.size) await view[`batch${op[0].toUpperCase()}${op.slice(1)}`](indices, values);
        await world.barrier();
        assert.deepEqual(await array.get(0, 40), whole, `${op} on ${dtype}`);
      }
    }
  },

  "long calls that nobody awaits apply in program order": async (world) => {
    const length = 300_007;
    for (const [number, kind] of WRITABLE.entries()) {
      using array = await makeArray(world, kind, LAYOUTS[number], new Uint32Array(length));
      if (world.pe !== number % world.size) continue;
      const [forwards, backwards] = [iota(length), iota(length).reverse()];
      const calls = [array.put(0, forwards), array.batchMul(backwards, 2)];
      array.applyAdd(length - 1, 5);
      const before = array.batchFetchAdd(backwards, backwards);
      const [whole, last] = [array.get(0, length), array.swap(length - 1, 9)];
      assert.equal(array.loadSync(length - 1), 9);
      calls.push(array.batchStore(forwards, 1));
      assert.deepEqual(array.getSync(length - 2, 2), Uint32Array.of(1, 1));
      const extra = (index) => (index === length - 1 ? 5 : 0);
      assert.deepEqual(
        await before,
        backwards.map((index) => 2 * index + extra(index)),
      );
      assert.deepEqual(
        await whole,
        forwards.map((index) => 3 * index + extra(index)),
      );
      assert.equal(await last, 3 * (length - 1) + 5);
      await Promise.all(calls);
    }
  },

  "a reduction that a local peer folds does not see a later call's write": async (world) => {
    using array = await AtomicArray.create(world, "u32", 2 ** 20 * world.size);
    const last = [array.length - 1];
    for (let round = 1; world.pe === 0 && round <= 10; round++) {
      const [before] = await Promise.all([round % 2 ? array.sum() : array.max(), array.batchStore(last, round)]);
      assert.equal(before, round - 1);
    }
  },

  "operations finish while their target's JavaScript is busy": async (world) => {
    for (const kind of WRITABLE) {
      using done = await Region.create(world, "u32", 1);
      using array = await KINDS[kind].create(world, "u32", 600_000, { distribution: "cyclic" });
      if (world.pe > 0) {
        spinUntil(() => done.loadSync(world.pe, 0) === 1);
        continue;
      }
      await array.put(0, new Uint32Array(array.length).fill(2));
      await array.batchAdd(iota(1000), 1);
      for (let index = 0; index < 200_000; index++) array.applyAdd(index, 1);
      assert.equal(await array.fetchAdd(1, 1), 4);
      assert.equal(await array.sum(), 1_401_001);
      for (let pe = 1; pe < world.size; pe++) await done.store(pe, 0, 1);
    }
  },

  "applies go out by themselves, and a loop of loads sees them": async (world) => {
    using array = await AtomicArray.create(world, "u8", 2 * world.size);
    const own = 2 * world.pe;
    array.applyStore((own + 2) % array.length, 1);
    while ((await array.load(own)) === 0);
    await array.store((own + 3) % array.length, 1);
    while (array.loadSync(own + 1) === 0);
  },

  "flush waits for applies, and a barrier publishes writes to local": async (world) => {
    using array = await UnsafeArray.create(world, "i16", world.size);
    const next = (world.pe + 1) % world.size;
    array.applyStore(next, 7);
    await world.flush();
    await world.allreduce(0);
    assert.equal(array.local[0], 7);
    array.local[0] = -world.pe - 1;
    await world.barrier();
    assert.equal(await array.load(next), -next - 1);
  },

  "the scalar calls of one turn travel together": async (world) => {
    using array = await AtomicArray.create(world, "f64", 1000, { distribution: "cyclic", fill: (index) => index });
    if (world.pe > 0) return;
    const { framesSent } = world.stats();
    const previous = await Promise.all(Array.from({ length: 1000 }, (_, index) => array.fetchAdd(index, 0.5)));
    assert.deepEqual(previous, [...iota(1000)]);
    assert.ok(world.stats().framesSent - framesSent <= 8 * world.size);
  },

  "timers run during a loop of calls and during one long call": async (world) => {
    using array = await AtomicArray.create(world, "u32", 1 << 20);
    let ticks = 0;
    const timer = setInterval(() => ticks++, 1);
    const own = array.globalIndex(0);
    for (const call of [() => array.load(own), () => array.batchAdd([own], 1), () => array.get(own, 1)]) {
      for (const seen = ticks; ticks === seen; ) await call();
    }
    clearInterval(timer);
    let turned = false;
    setImmediate(() => (turned = true));
    await array.batchLoad(new Uint32Array(1 << 20).fill(own));
    assert.ok(turned);
  },

  "a bad batch changes nothing and names its index": async (world) => {
    for (const kind of WRITABLE) {
      using array = await KINDS[kind].create(world, "i32", 100, { fill: 6 });
      const long = new Uint32Array(1_200_000);
      long[1_199_999] = 100;
      await refuses(() => array.batchAdd(long, 1), "tensor", /index 100, at position 1199999 .* length of 100/);
      await refuses(() => array.batchStore([1, 2.5], 1), "tensor", /index 2.5, at position 1 .* not an integer/);
      await refuses(() => array.batchSwap(Int32Array.of(0, -1), 1), "tensor", /index -1, at position 1/);
      await refuses(() => array.batchAdd([1, "2"], 1), "tensor", /index '2', at position 1/);
      await refuses(() => array.subarray(10, 20).batchAdd([0, 10], 1), "tensor", /index 10, .* length of 10/);
      await refuses(() => array.batchDiv([1, 99], [2, 0]), "tensor", /division by zero, at position 1/);
      await refuses(() => array.batchAdd([1, 2], [1, 2 ** 31]), "tensor", /not 2147483648/);
      await refuses(() => array.batchAdd([1, 2], Int32Array.of(1)), "tensor", /1 values for 2 indices/);
      await refuses(() => array.batchAdd([1], Float64Array.of(1)), "tensor", /Int32Array/);
      await refuses(() => array.batchFetchAdd([1], 1, new Int32Array(2)), "tensor", /target has 2 elements/);
      await refuses(() => array.put(99, new Int32Array(2)), "tensor", /2 elements from index 99/);
      await world.barrier();
      assert.deepEqual(await array.get(0, 100), new Int32Array(100).fill(6));
    }
  },

  "a bad scalar call throws at the caller and changes nothing": async (world) => {
    using bytes = await AtomicArray.create(world, "u8", 5, { fill: 1 });
    using wide = await AtomicArray.create(world, "u64", 5, { fill: 1 });
    using floats = await AtomicArray.create(world, "f32", 5);
    for (const index of [-1, 5, 1.5, Number.NaN, "1", 1n, undefined, 2 ** 32]) {
      assert.throws(() => bytes.applyAdd(index, 1), { kind: "tensor" });
      assert.throws(() => bytes.loadSync(index), { kind: "tensor" });
      await assert.rejects(bytes.fetchAdd(index, 1), { kind: "tensor" });
    }
    for (const value of [-1, 256, 0.5, "1", 1n, null])
      assert.throws(() => bytes.applyAdd(0, value), { kind: "tensor" });
    wide.applyAnd(0, -1n);
    for (const value of [-1n, -1, 2n ** 64n, 2 ** 53]) assert.throws(() => wide.applyAdd(0, value), { kind: "tensor" });
    for (const zero of [0, 0n]) await refuses(() => wide.applyRem(4, zero), "tensor", /division by zero/);
    await refuses(() => bytes.fetchDiv(4, 0), "tensor", /division by zero/);
    await refuses(() => floats.applyXor(0, 1), "tensor", /no bitwise/);
    await refuses(() => floats.batchShl([0], Float32Array.of(1)), "tensor", /no bitwise/);
    await refuses(() => bytes.subarray(2, 2).min(), "tensor", /no min/);
    await refuses(() => bytes.subarray(3, 6), "tensor", /not within/);
    await refuses(() => bytes.scan("mean"), "tensor", /no scan by "mean"/);
    assert.deepEqual([await bytes.sum(), await wide.sum(), await floats.sum()], [5, 5n, 0]);
  },

  "a typed array that goes away during a call gives an error": async (world) => {
    using array = await AtomicArray.create(world, "u32", 1 << 21);
    for (const call of [(data) => array.batchLoad(data), (data) => array.put(0, data), (data) => array.get(0, data)]) {
      const data = new Uint32Array(1 << 21);
      const pending = call(data);
      data.buffer.transfer();
      await refuses(() => pending, "tensor", /detached/);
      await refuses(() => call(data), "runtime", /freed or transferred/);
    }
    assert.equal(await array.sum(), 0);
  },

  "a view of the array may be an argument": async (world) => {
    using array = await AtomicArray.create(world, "u32", 100_000 * world.size, { fill: (index) => index });
    const own = array.globalIndex(0);
    await array.put(own + 1, array.localView(0, 99_999));
    assert.deepEqual(
      array.local,
      iota(100_000).map((at) => own + Math.max(at - 1, 0)),
    );
    await array.batchLoad(array.local, array.local);
    assert.deepEqual(
      array.local,
      iota(100_000).map((at) => own + Math.max(at - 2, 0)),
    );
  },

  "a run of like calls keeps each operand": async (world) => {
    using array = await AtomicArray.create(world, "f64", 9 * world.size, { distribution: "cyclic", fill: 7 });
    const view = array.subarray(9 * world.pe, 9 * world.pe + 9);
    const values = [1, 1, 1, 0, -0, -0, 0, 2, 2];
    assert.throws(() => view.applyStore(0, "1"), { kind: "tensor" });
    for (const [index, value] of values.entries()) view.applyStore(index, value);
    assert.deepEqual([...(await view.get(0, 9))], values);
    assert.throws(() => view.applyStore(0, "1"), { kind: "tensor" });
    view.applyStore(0, 2);
    assert.equal(await view.load(0), 2);
  },

  "floats compare-exchange by their bits, or within an epsilon": async (world) => {
    using array = await AtomicArray.create(world, "f32", 3 * world.size, { distribution: "cyclic" });
    const view = array.subarray(3 * world.pe, 3 * world.pe + 3);
    await view.put(0, Float32Array.of(-0, Number.NaN, 0.1));
    await view.batchCompareExchange([0, 1, 2], [0, Number.NaN, 0.1], 1);
    assert.deepEqual([...(await view.get(0, 3))], [-0, 1, 1]);
    assert.equal(await view.compareExchangeEpsilon(1, 1.5, 2, 0.25), 1);
    assert.equal(await view.compareExchangeEpsilon(1, 1.25, 3, 0.25), 1);
    assert.deepEqual([...(await view.batchCompareExchangeEpsilon([0, 1, 2], [0, 3.5, 1.01], 8, 0.1))], [-0, 3, 1]);
    assert.deepEqual([...(await view.get(0, 3))], [8, 3, 8]);
    await refuses(() => view.compareExchangeEpsilon(0, 1, 2, -1), "tensor", /epsilon must be/);
  },

  "sums are exact, and the same for every caller": async (world) => {
    const filled = (dtype, length, fill) => ReadOnlyArray.create(world, dtype, length, { fill });
    const sum = async (...args) => {
      using array = await filled(...args);
      return await array.sum();
    };
    assert.equal(await sum("u8", 1000, 255), 255_000);
    assert.equal(await sum("i64", 1000, -(2n ** 63n)), -1000n * 2n ** 63n);
    assert.equal(await sum("u64", 7, 2n ** 64n - 1n), 7n * (2n ** 64n - 1n));
    assert.equal(await sum("f32", 3, (index) => (index === 0 ? 2 ** 24 : 1)), 2 ** 24 + 2);
    assert.equal(await sum("u32", 2 ** 21, 2 ** 32 - 1), 2 ** 53 - 2 ** 21);
    await refuses(() => sum("u32", 2 ** 21 + 1, 2 ** 32 - 1), "tensor", /9007203547611135.* past 2\^53/);
    assert.deepEqual([await sum("i64", 0, 0), await sum("f64", 0, 0)], [0n, 0]);
    const sums = await world.allgather(await sum("f64", 500_000, (index) => 1 / (index + 1)));
    assert.equal(new Set(sums).size, 1);
    assert.ok(Math.abs(sums[0] - 13.69958004230553) < 1e-11);
    using halves = await filled("f32", 200, 0.5);
    assert.deepEqual([await halves.product(), await halves.subarray(0, 0).product()], [2 ** -200, 1]);
  },

  "a registered reduction runs on the owners": async (world) => {
    let calls = 0;
    const gcd = (a, b) => (b === 0 ? a : gcd(b, a % b));
    registerReduction(world, "gcd", (a, b) => ++calls && gcd(a, b), 0);
    registerReduction(world, "fails", () => assert.fail("on purpose"));
    using array = await AtomicArray.create(world, "u32", 600, { distribution: "cyclic", fill: (index) => 12 * index });
    if (world.pe === 0) {
      array.applyStore(599, 18);
      assert.equal(await array.reduce("gcd"), 6);
      assert.equal(await array.subarray(5, 6).reduce("gcd"), 60);
      assert.equal(await array.subarray(5, 5).reduce("gcd"), 0);
      await assert.rejects(array.reduce("fails"), /on purpose/);
      await refuses(() => array.subarray(5, 5).reduce("fails"), "tensor", /no identity/);
      await refuses(() => array.reduce("lcm"), "configuration", /no reduction 'lcm'. It has 'gcd', 'fails'/);
    }
    await world.barrier();
    assert.equal(calls, array.localLength - 1 + (world.pe === 0 ? world.size - 1 : 0));
    await refuses(() => registerReduction(world, "gcd", gcd), "configuration", /registered already/);
  },
});
