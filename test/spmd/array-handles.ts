// Making, converting, sending and dropping arrays.
import assert from "node:assert/strict";
import fc from "fast-check";
import { AtomicArray, activeMessage, LocalLockArray, ReadOnlyArray, UnsafeArray } from "../../src/index.ts";
import { KINDS, refuses } from "../support/arrays.ts";
import { suite } from "../support/suite.ts";

const into = (kind) => `into${kind[0].toUpperCase()}${kind.slice(1)}`;

/** The bytes that this PE's heap has in use, once unreachable views have gone. */
async function heapUsed(world) {
  for (let round = 0; round < 2; round++) {
    await world.barrier();
    Bun.gc(true);
    await Bun.sleep(1);
  }
  const { heapBytes } = world.stats();
  // A quicker PE must not go on to drop its handle before this one has looked.
  await world.barrier();
  return heapBytes;
}

await suite({
  "each distribution puts the indices where it says": async (world) => {
    const { pe, size } = world;
    const length = 4 * size + 1;
    const owners = {
      block: (index) => Math.max(Math.floor((index - 1) / 4), 0),
      cyclic: (index) => index % size,
      3: (index) => Math.floor(index / 3) % size,
      1000: () => 0,
    };
    for (const [name, owner] of Object.entries(owners)) {
      const distribution = Number(name) ? { blockSize: Number(name) } : name;
      const filled = [];
      using array = await UnsafeArray.create(world, "f64", length, {
        distribution,
        fill: (at) => filled.push(at) && at,
      });
      const indices = [...Array(length).keys()];
      assert.deepEqual(
        indices.map((index) => array.owner(index)),
        indices.map(owner),
      );
      assert.deepEqual(
        filled,
        indices.filter((index) => owner(index) === pe),
      );
      assert.deepEqual([[...array.local], array.localLength], [filled, filled.length]);
    }
    using uneven = await ReadOnlyArray.fromLocal(world, "u8", new Uint8Array(pe * 2).fill(pe));
    assert.deepEqual([uneven.length, [...uneven.local]], [size * (size - 1), Array(pe * 2).fill(pe)]);
    for (let index = 0; index < uneven.length; index++) assert.equal(await uneven.load(index), uneven.owner(index));
  },

  "TypeScript and native code agree on where every index lies": async (world) => {
    const blocks = fc.record({ blockSize: fc.integer({ min: 1, max: 70 }) }, { noNullPrototype: true });
    const uneven = fc.array(fc.nat(20), { minLength: world.size, maxLength: world.size });
    const layouts = fc.tuple(
      fc.oneof(fc.constantFrom("block", "cyclic"), blocks, uneven),
      fc.nat(200),
      fc.nat(),
      fc.nat(),
    );
    for (const [distribution, length, a, b] of fc.sample(layouts, { seed: 1, numRuns: 40, unbiased: true })) {
      using array = Array.isArray(distribution)
        ? await UnsafeArray.fromLocal(world, "u32", new Uint32Array(distribution[world.pe]))
        : await UnsafeArray.create(world, "u32", length, { distribution });
      const view = array.subarray(...[a, b].map((end) => end % (array.length + 1)).sort((x, y) => x - y));
      const indices = Uint32Array.from({ length: view.length }, (_, index) => index);
      // Native code places the elements, by their indices, and TypeScript must find them there.
      if (world.pe === 0) await view.batchStore(indices, indices);
      await world.barrier();
      assert.deepEqual(
        view.local,
        indices.filter((index) => view.owner(index) === world.pe),
      );
      for (const [at, index] of view.local.entries()) {
        assert.deepEqual([view.globalIndex(at), view.localIndex(index)], [index, at]);
      }
    }
  },

  "an array shows its kind, type, length and layout": async (world) => {
    using array = await LocalLockArray.create(world, "i16", 50, { distribution: { blockSize: 4 } });
    const pes = `over ${world.size} PE${world.size > 1 ? "s" : ""}`;
    assert.equal(Bun.inspect(array), `LocalLockArray<i16>(50, block-cyclic by 4 ${pes})`);
    assert.equal(
      Bun.inspect(array.subarray(5).subarray(1, 4)),
      `LocalLockArray<i16>(3, from index 6 of 50, block-cyclic by 4 ${pes})`,
    );
    assert.deepEqual([array.kind, array.dtype, array.team === world], ["localLock", "i16", true]);
    assert.deepEqual([array instanceof LocalLockArray, array instanceof AtomicArray], [true, false]);
  },

  "a create that is wrong on one PE rejects on all": async (world) => {
    const last = world.pe === world.size - 1;
    const create =
      (...args) =>
      () =>
        AtomicArray.create(world, ...args);
    const before = await heapUsed(world);
    await refuses(create("u32", last ? -1 : 5), "tensor", /length must be a whole number/);
    await refuses(create(last ? "u31" : "u32", 5), "tensor", /not an element type/);
    await refuses(create("u8", 5, { distribution: { blockSize: last ? 0 : 1 } }), "tensor", /a distribution must be/);
    await refuses(create("u8", 5, { distrbution: "cyclic" }), "tensor", /options are distribution and fill/);
    await refuses(create("u8", 9, { fill: (index) => (index === 8 ? 256 : 0) }), "tensor", /not 256/);
    await refuses(create("f64", 2 ** 45), "runtime", /could not allocate/);
    await refuses(() => AtomicArray.fromLocal(world, "u8", last ? [1] : new Uint8Array(1)), "tensor", /Uint8Array/);
    if (world.size > 1) {
      await refuses(create("u8", last ? 6 : 5), "parallelism", /u8\[5\].*u8\[6\]/);
      await refuses(create("u8", 5, { distribution: last ? "cyclic" : "block" }), "parallelism", /block.*cyclic/);
    }
    assert.ok((await heapUsed(world)) <= before);
  },

  "every kind converts to every other, and the old handles die": async (world) => {
    let array = await AtomicArray.create(world, "u32", 11, { distribution: "cyclic" });
    let sum = 0;
    for (const kind of Object.keys(KINDS).flatMap((from) => Object.keys(KINDS).flatMap((to) => [from, to]))) {
      const [old, local, view, clone] = [array, array.local, array.subarray(1), array.clone()];
      if (old.kind !== "readOnly") {
        old.applyAdd(10, 1);
        sum += world.size;
      }
      array = await old[into(kind)]();
      assert.deepEqual([array.kind, await array.sum(), local?.length ?? 0], [kind, sum, 0]);
      assert.equal("store" in array, kind !== "readOnly");
      for (const dead of [old, view, clone]) await refuses(() => dead.load(0), "runtime", /converted/);
      if (old.kind !== "readOnly") await refuses(() => clone.applyAdd(0, 1), "runtime", /converted/);
      clone.release();
      await world.barrier();
    }
    await refuses(() => array.subarray(0).intoAtomic(), "tensor", /not a subarray/);
    await refuses(() => array.subarray(0).free(), "tensor", /not a subarray/);
    await array.free();
  },

  "after free, calls throw and views are empty": async (world) => {
    const array = await AtomicArray.create(world, "u32", 64);
    const [local, view, clone] = [array.local, array.subarray(1, 9), array.clone()];
    array.applyAdd(63, 1);
    const pending = array.get(0, 8);
    await array.free();
    assert.deepEqual([local.length, (await pending).length], [0, 8]);
    for (const dead of [array, view, clone]) {
      const calls = [() => dead.applyAdd(0, 1), () => dead.load(0), () => dead.batchAdd([0], 1), () => dead.local];
      for (const call of [...calls, () => dead.sum(), () => dead.getSync(0, 1)])
        await refuses(call, "runtime", /freed/);
    }
    await refuses(() => array.free(), "runtime", /freed/);
  },

  "a run of alike applies still checks each call's view and index": async (world) => {
    using array = await AtomicArray.create(world, "u32", 8);
    const clone = array.clone();
    const tail = clone.subarray(4);
    for (const view of [array, array, tail, tail]) view.applyAdd(1, 1);
    for (const index of [4, -1, 0.5, "1"]) assert.throws(() => tail.applyAdd(index, 1), /index/);
    clone.release();
    assert.throws(() => tail.applyAdd(1, 1), /released/);
    await world.barrier();
    assert.deepEqual([...(await array.get(0, 8))], [0, 2 * world.size, 0, 0, 0, 2 * world.size, 0, 0]);
  },

  "memory goes once every PE has dropped its handle, and not before": async (world) => {
    const before = await heapUsed(world);
    const array = await AtomicArray.create(world, "u8", world.size << 20, { fill: 1 });
    array.subarray(0, 5).release();
    if (world.pe > 0) {
      array.applyAdd(0, 1);
      array.release();
      await refuses(() => array.applyAdd(0, 1), "runtime", /released/);
    }
    assert.ok((await heapUsed(world)) >= before + 2 ** 20);
    if (world.pe === 0) {
      const [sum, all] = [array.sum(), array.get(0, array.length)];
      array.release();
      assert.deepEqual([await sum, (await all).at(-1)], [array.length + world.size - 1, 1]);
    }
    assert.ok((await heapUsed(world)) <= before);
  },

  "arrays and subarrays travel in messages": async (world) => {
    let [borrowed, kept] = [];
    const visit = activeMessage(world, "visit", async ({ view }) => {
      [borrowed, kept] = [view, view.clone()];
      await view.write((local) => local.fill(world.pe + 1));
      return view.subarray(1);
    });
    const array = await LocalLockArray.create(world, "u8", 3 * world.size, { distribution: "cyclic" });
    await world.barrier();
    if (world.pe === 0) {
      const calls = visit.callAll({ view: array.subarray(world.size, 2 * world.size) });
      array.release();
      for (using tail of await calls) assert.deepEqual([tail.kind, tail.length], ["localLock", world.size - 1]);
    } else {
      array.release();
    }
    await world.barrier();
    await refuses(() => borrowed.load(0), "runtime", /released/);
    assert.deepEqual(
      [...(await kept.get(0, world.size))],
      world.worldPes.map((pe) => pe + 1),
    );
    kept.release();
    await refuses(() => visit.send(0, { view: kept }), "runtime", /released/);
  },

  "an array lives on its team alone": async (world) => {
    const team = await world.split(world.pe % 2, -world.pe);
    const array = await AtomicArray.create(team, "i32", 5000, { fill: (index) => -index });
    array.applySub(0, 5000);
    await array.sort();
    assert.deepEqual([...(await array.get(0, 2))], [-5000 * team.size, -4999]);
    assert.equal(array.owner(array.globalIndex(0)), team.pe);
    await team.free();
    await refuses(() => array.load(0), "runtime", /freed/);
  },
});
