// Iterators, sort and scan, against plain arrays.
import assert from "node:assert/strict";
import fc from "fast-check";
import { ARRAY_KIND_READ_ONLY } from "../../src/base/generated/array-kind.ts";
import { VIEW } from "../../src/containers/array/readable.ts";
import { AtomicArray } from "../../src/index.ts";
import { native } from "../../src/native/index.ts";
import { combine, DTYPES, fromWord, KINDS, LAYOUTS, makeArray, random, refuses, TYPED } from "../support/arrays.ts";
import { byMatrix } from "../support/matrix.ts";
import { failure, range } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const KIND_NAMES = Object.keys(KINDS);
const WRITABLE = KIND_NAMES.filter((kind) => kind !== "readOnly");
const iota = (length) => Int32Array.from({ length }, (_, index) => index);

const stage = fc.tuple(fc.constantFrom("map", "filter", "filterMap", "skip", "take", "stepBy"), fc.nat(7));
const pipelines = fc.sample(fc.array(stage, { maxLength: 4 }), { seed: 1, numRuns: byMatrix(14, 60), unbiased: true });

/** A stage's argument, and what it does to a list of [value, index]. */
function interpret([name, number], length) {
  const count = Math.floor((number * length) / 7);
  const f = {
    map: (value, index) => (value + index * number) % 1000,
    filter: (value, index) => (value + index) % (number + 2) !== 0,
    filterMap: (value) => (value % (number + 3) < 2 ? [null, undefined][value % 2] : value - 2),
  }[name];
  const mapped = (list) => list.map(([value, index]) => [f(value, index), index]);
  return {
    map: [f, mapped],
    filter: [f, (list) => list.filter((entry) => f(...entry))],
    filterMap: [f, (list) => mapped(list).filter(([value]) => typeof value === "number")],
    skip: [count >> 1, (list) => list.slice(count >> 1)],
    take: [count, (list) => list.slice(0, count)],
    stepBy: [number + 1, (list) => list.filter((_, position) => position % (number + 1) === 0)],
  }[name];
}

/** Runs `check` on a view of each of many arrays, with a pipeline's iterator and the entries that it must give. */
async function forPipelines(world, local, check) {
  for (const [round, pipeline] of pipelines.entries()) {
    const length = [0, 1, 2, 29, 211, 211, 7001][round % 7];
    const whole = iota(length + 5).map((index) => index * 3);
    using array = await makeArray(world, KIND_NAMES[round % 5], LAYOUTS[round % 4], whole);
    const view = array.subarray(2, length + 2);
    let list = Array.from(whole.subarray(2, length + 2), (value, index) => [value, index]);
    if (local) list = list.filter(([, index]) => view.owner(index) === world.pe).map(([value], at) => [value, at]);
    let iterator = local ? view.localIter() : view.distIter();
    for (const stage of pipeline) {
      const [argument, model] = interpret(stage, list.length);
      [iterator, list] = [iterator[stage[0]](argument), model(list)];
    }
    const [seen, values] = [[], list.map(([value]) => value)];
    await iterator.forEach((value, index) => void seen.push([value, index]));
    assert.deepEqual(seen, local ? list : list.filter(([, index]) => view.owner(index) === world.pe));
    assert.equal(await iterator.count(), list.length);
    assert.equal(
      await iterator.sum(),
      values.reduce((a, b) => a + b, 0),
    );
    assert.equal(await iterator.reduce(Math.max, -1), Math.max(-1, ...values));
    await check(iterator, values, round);
  }
}

const SHAPES = {
  random: (next) => (BigInt(next()) << 32n) | BigInt(next()),
  "all equal": () => 5n,
  skewed: (next) => BigInt(next() % 10 === 0 ? next() : next() % 12),
  ascending: (_, index) => BigInt(index),
  descending: (_, index) => BigInt(-index),
};

await suite({
  "distributed pipelines agree with a plain array's": (world) =>
    forPipelines(world, false, async (iterator, values, round) => {
      using collected = await iterator.collect("f64", round % 2 ? "cyclic" : undefined);
      assert.deepEqual([collected.kind, ...(await collected.get(0, collected.length))], ["atomic", ...values]);
    }),

  "local pipelines agree with a plain array's": (world) =>
    forPipelines(world, true, async (iterator, values) => {
      assert.deepEqual(await iterator.collect(), values);
      assert.deepEqual(await iterator.collect("i32"), Int32Array.from(values));
      const chunks = Array.from({ length: Math.ceil(values.length / 5) }, (_, at) => values.slice(5 * at, 5 * at + 5));
      assert.deepEqual(await iterator.chunks(5).skip(1).collect(), chunks.slice(1));
      const pairs = values.slice(3).map((value, at) => [values[at], value]);
      assert.deepEqual(await iterator.zip(iterator.skip(3)).skip(1).collect(), pairs.slice(1));
    }),

  "an iterator is lazy, and a consumer is a barrier that awaits its bodies": async (world) => {
    using array = await AtomicArray.create(world, "i64", 100, { distribution: "cyclic" });
    using mirror = await AtomicArray.create(world, "i64", 100);
    let mapped = 0;
    const iterator = array
      .distIter()
      .map((value) => {
        mapped++;
        return value;
      })
      .take(10);
    for (let index = 0; index < 100; index++) array.applyAdd(index, 1);
    assert.equal(await iterator.sum(), BigInt(10 * world.size));
    assert.equal(await world.allreduce(mapped), 10);
    await array.distIter().forEach(async (value, index) => {
      await Bun.sleep(1);
      mirror.applyAdd(99 - index, value + (await array.load(99 - index)));
    });
    assert.deepEqual(mirror.local, new BigInt64Array(mirror.localLength).fill(BigInt(2 * world.size)));
    assert.equal(await array.distIter().take(0).sum(), 0n);
  },

  "a callback that throws on one PE rejects on all": async (world) => {
    using array = await AtomicArray.create(world, "u8", 50, { fill: (index) => index });
    const failing = (value) => value !== 49 || assert.fail("on purpose");
    await assert.rejects(
      array.distIter().forEach(async (value) => failing(value)),
      /on purpose/,
    );
    await assert.rejects(array.distIter().filter(failing).skip(1).count(), /on purpose/);
    await refuses(
      () =>
        array
          .distIter()
          .map((value) => value + 207)
          .collect("u8"),
      "tensor",
      /not 256/,
    );
    await refuses(() => array.distIter().stepBy(0), "tensor", /step must be/);
    if (world.size > 1)
      await refuses(() => array.distIter().take(world.pe).count(), "parallelism", /take\(0\).*take\(1\)/);
    assert.equal(await array.distIter().count(), 50);
  },

  "what would be ignored or misread is refused": async (world) => {
    using array = await AtomicArray.create(world, "u8", 50, { fill: (index) => 50 - index });
    await refuses(() => array.sort((a, b) => b - a), "tensor", /no comparator/);
    await refuses(() => array.scan("sum", { exclusive: true }), "tensor", /always inclusive/);
    const options = { distribution: "cyclic" };
    await refuses(() => AtomicArray.fromLocal(world, "u8", new Uint8Array(1), options), "tensor", /no options/);
    for (const iterator of [array.distIter(), array.localIter()]) {
      await refuses(() => iterator.reduce(Math.max), "tensor", /needs an identity/);
      await refuses(() => iterator.filter(async () => false).count(), "tensor", /cannot await/);
      await refuses(() => iterator.filterMap(async () => null).count(), "tensor", /cannot await/);
    }
    const nested = () => array.distIter().forEach(async () => void (await array.distIter().sum()));
    await refuses(nested, "parallelism", /distributed forEach called sum, but it must not call a collective/);
    assert.equal(await array.load(0), 50);
  },

  "a collective may be called while a forEach awaits its bodies": async (world) => {
    using array = await AtomicArray.create(world, "u8", world.size);
    const [entered, called] = [Promise.withResolvers(), Promise.withResolvers()];
    const loop = array.distIter().forEach(async () => {
      entered.resolve();
      await called.promise;
    });
    await entered.promise;
    const sum = world.allreduce(1);
    called.resolve();
    assert.deepEqual(await Promise.all([loop, sum]), [undefined, world.size]);
  },

  "for await and chunks read everything in order": async (world) => {
    for (const [round, layout] of LAYOUTS.entries()) {
      const whole = iota(20_011);
      using array = await makeArray(world, KIND_NAMES[round + 1], layout, whole);
      if (world.pe !== round % world.size) continue;
      assert.deepEqual(Int32Array.from(await Array.fromAsync(array)), whole);
      assert.deepEqual(await Array.fromAsync(array.subarray(7, 7)), []);
      for (const size of [333, 15_000]) {
        const expected = Array.from({ length: Math.ceil(20_010 / size) }, (_, at) =>
          whole.slice(1 + at * size, 1 + (at + 1) * size),
        );
        assert.deepEqual(await Array.fromAsync(array.subarray(1).chunks(size)), expected);
      }
      for await (const value of array) if (value === 3) break;
      const iterator = array[Symbol.asyncIterator]();
      const together = await Promise.all(Array.from({ length: 1500 }, () => iterator.next()));
      assert.deepEqual(
        together.map(({ value }) => value),
        [...iota(1500)],
      );
    }
  },

  "sort agrees with a typed array's, for every type, layout and shape of keys": async (world) => {
    let round = 0;
    for (const dtype of DTYPES) {
      for (const [shape, key] of Object.entries(SHAPES)) {
        const [next, length] = [random(round), [5003, 0, 6007, 1, 4999, 2, 5009, 97, 9001][round++ % 9]];
        const whole = TYPED[dtype].from({ length: length + 3 }, (_, index) => fromWord(dtype, key(next, index)));
        using array = await makeArray(world, WRITABLE[(round >> 2) % 4], LAYOUTS[round % 4], whole);
        await array.subarray(1, length + 1).sort();
        whole.subarray(1, length + 1).sort();
        assert.deepEqual([...(await array.get(0, array.length))], [...whole], `${shape} ${Bun.inspect(array)}`);
      }
    }
  },

  "a long sort is right for keys that repeat, in any order": async (world) => {
    for (const [shape, key] of Object.entries(SHAPES)) {
      const next = random(3);
      const keys = Uint32Array.from({ length: 1009 }, (_, index) => fromWord("u32", key(next, index)));
      const whole = new Uint32Array(byMatrix(45_001, 450_001)).map(
        (_, index) => keys[shape === "random" ? next() % 1009 : Math.floor(index / byMatrix(45, 446))],
      );
      using array = await makeArray(world, "atomic", "uneven", whole);
      await array.sort();
      if (world.pe === 0) assert.deepEqual(await array.get(0, array.length), whole.sort());
    }
  },

  "a sort of many buckets agrees with a typed array's, also where one is too long for the cache": async (world) => {
    const next = random(7);
    const bell = () => (next() - next()) / (1 + (next() % 1000));
    // A digit of the keys has 33 values, and the first of them has far more than its due.
    const lumpy = (index) => next() % (index % 50 === 0 ? 2 ** 20 : 33 * 2 ** 20);
    const cases = [
      ["i64", byMatrix(200_000, 2_000_000), (index) => BigInt(lumpy(index) - 2 ** 24)],
      ["f64", 100_003, bell],
      ["f32", 100_003, bell],
      ["i16", 100_003, next],
    ];
    for (const [round, [dtype, length, key]] of cases.entries()) {
      const whole = new TYPED[dtype](length).map((_, index) => key(index));
      using array = await makeArray(world, WRITABLE[round], LAYOUTS[round], whole);
      await array.sort();
      if (world.pe === 0) assert.deepEqual(await array.get(0, length), whole.slice().sort(), dtype);
      if (round > 0) continue;
      // A second sort works in the memory of the first.
      if (world.pe === 0)
        await array.put(
          0,
          whole.map((key) => ~key),
        );
      await array.sort();
      if (world.pe === 0) assert.deepEqual(await array.get(0, length), whole.map((key) => ~key).sort());
    }
  },

  "a sort or scan that is queued behind a conversion or a free rejects, and the team goes on": async (world) => {
    for (const [end, message] of [
      ["intoUnsafe", /has been converted/],
      ["free", /has been freed/],
    ]) {
      using array = await AtomicArray.create(world, "u32", 10);
      const [ended, ...later] = [array[end](), array.sort(), array.scan()];
      await Promise.all(later.map((call) => refuses(() => call, "runtime", message)));
      (await ended)?.release();
      assert.equal(await world.allreduce(1), world.size);
    }
  },

  "a sort or scan that fails on some PEs rejects on all, and the team goes on": async (world) => {
    using array = await AtomicArray.create(world, "u32", 20_000, { distribution: "cyclic", fill: (index) => index });
    const { core } = array[VIEW];
    const { id, storage, type, layout } = core;
    // Native code refuses every write through this twin of the array, which a PE notices only halfway through.
    const twin = native.arrayCreate(storage.window.id, type.code, ARRAY_KIND_READ_ONLY, layout.blockSize);
    const cases = [
      [() => array.sort(), [world.size - 1]],
      [() => array.scan(), [world.size - 1]],
      [() => array.subarray(0, 100).scan(), [0]],
      [() => array.sort(), range(world.size)],
      // PE 0 sorts a short array alone. It writes through the twin only if the array has other parts.
      ...(world.size > 1 ? [[() => array.subarray(0, 100).sort(), [0]]] : []),
    ];
    for (const [call, failing] of cases) {
      core.id = failing.includes(world.pe) ? twin : id;
      await assert.rejects(call, (error) => {
        assert.deepEqual(error.pes, failing);
        return failure("tensor", /^(sort|scan) #\d+ .* failed on .*: a ReadOnlyArray cannot be changed$/)(error);
      });
    }
    core.id = id;
    native.arrayFree(twin);
    if (world.pe === 0) await array.put(0, Uint32Array.from(iota(array.length)).reverse());
    await array.sort();
    assert.ok(array.local.every((value, at) => value === array.globalIndex(at)));
  },

  "scan agrees with a loop, for every type, layout and operator": async (world) => {
    let round = 0;
    for (const dtype of DTYPES) {
      const float = dtype.startsWith("f");
      for (const op of ["sum", "product", "min", "max", ...(float ? ["mean"] : ["and", "or", "xor"])]) {
        const [next, length] = [random(round), [53, 0, 1, 2, 101][round++ % 5]];
        // Floats that add and multiply exactly, in any grouping.
        const draw = () => (float ? [0.5, 2, -1][next() % 3] : fromWord(dtype, SHAPES.random(next) | 1n));
        const whole = TYPED[dtype].from({ length: length + 3 }, draw);
        using array = await makeArray(world, WRITABLE[(round >> 2) % 4], LAYOUTS[round % 4], whole);
        await array.subarray(2, length + 2).scan(op);
        const [model, name] = [whole.subarray(2, length + 2), { sum: "add", product: "mul", mean: "add" }[op] ?? op];
        for (let at = 1; at < length; at++) model[at] = combine(dtype, name, model[at - 1], model[at]);
        if (op === "mean") model.set(model.map((sum, at) => sum / (at + 1)));
        assert.deepEqual(await array.get(0, array.length), whole, `${op} of ${Bun.inspect(array)}`);
      }
    }
    using long = await AtomicArray.create(world, "i32", 500_009, { distribution: "cyclic", fill: 1 });
    await long.scan();
    assert.ok(long.local.every((value, at) => value === long.globalIndex(at) + 1));
  },
});
