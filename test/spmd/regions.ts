import assert from "node:assert/strict";
import fc from "fast-check";
import { DTYPES, elementType } from "../../src/base/dtype.ts";
import { AtomicArray, activeMessage, OneSidedRegion, Region } from "../../src/index.ts";
import { failure, next, previous, range, spinUntil } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const MODEL = {
  swap: (_, b) => b,
  fetchAdd: (a, b) => a + b,
  fetchMin: (a, b) => (typeof a === "bigint" ? [a, b][Number(b < a)] : Math.min(a, b)),
  fetchMax: (a, b) => (typeof a === "bigint" ? [a, b][Number(b > a)] : Math.max(a, b)),
  fetchAnd: (a, b) => a & b,
  fetchOr: (a, b) => a | b,
  fetchXor: (a, b) => a ^ b,
};

function valuesOf(type) {
  if (type.float) return fc.oneof(fc.float(), fc.constantFrom(0, -0, Number.NaN, 1.5));
  if (!type.big) return fc.integer({ min: type.min, max: type.max });
  return type.min < 0 ? fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n) : fc.bigInt(0n, 2n ** 64n - 1n);
}

await suite({
  async "starts as zeros, and puts are visible once done"(world) {
    const region = await Region.create(world, "i32", 100);
    assert.deepEqual([region.team, region.dtype, region.length], [world, "i32", 100]);
    assert.deepEqual(await region.get(next(world), 0, 100), new Int32Array(100));
    await world.barrier();
    await region.put(next(world), 10, Int32Array.of(world.pe, -7));
    region.putSync(next(world), 98, Int32Array.of(1, 2, 3, 4), 1, 2);
    assert.deepEqual(region.getSync(next(world), 10, 2), Int32Array.of(world.pe, -7));
    const target = new Int32Array(4);
    assert.equal(await region.get(next(world), 98, target, 1, 2), target);
    assert.deepEqual(target, Int32Array.of(0, 2, 3, 0));
    await region.put(0, 100, new Int32Array(0));
    await world.barrier();
    assert.deepEqual(region.localView(10, 2), Int32Array.of(previous(world), -7));
    await region.free();
  },

  async "atomics match a typed array, for every type"(world) {
    for (const [seed, dtype] of DTYPES.entries()) {
      const type = elementType(dtype);
      using region = await Region.create(world, dtype, 3);
      const model = new type.Array(3);
      const names = [...Object.keys(MODEL).slice(0, type.float ? 4 : 7), "store", "load", "compareExchange"];
      const step = fc.tuple(fc.constantFrom(...names), fc.nat(2), valuesOf(type), fc.boolean(), fc.boolean());
      for (const [name, offset, value, sync, hit] of fc.sample(step, { seed: seed + 1, numRuns: 60 })) {
        const before = model[offset];
        // A NaN's bits are not JavaScript's to choose.
        if (name === "compareExchange" && Number.isNaN(before)) continue;
        const operands = name === "compareExchange" ? [hit ? before : value, value] : name === "load" ? [] : [value];
        const result = await region[sync ? `${name}Sync` : name](next(world), offset, ...operands);
        if (name in MODEL) model[offset] = MODEL[name](before, value);
        else if (name === "store" || (name === "compareExchange" && hit)) model[offset] = value;
        assert.equal(result, name === "store" ? undefined : before, `${dtype} ${name}(${before}, ${value})`);
      }
      await world.barrier();
      assert.deepEqual([...region.local], [...model]);
    }
  },

  async "64-bit integers keep their values on either side of 2³²"(world) {
    using region = await Region.create(world, "i64", 1);
    for (const value of [0, 255, 256, 2 ** 32 - 1, 2 ** 32, -1, -(2n ** 63n), 0x7ff8n << 48n, 7, -0]) {
      region.storeSync(next(world), 0, value);
      assert.equal(region.loadSync(next(world), 0), BigInt(value));
      assert.deepEqual(region.getSync(next(world), 0, 1), BigInt64Array.of(BigInt(value)));
    }
  },

  async "floats compare by their bits"(world) {
    using region = await Region.create(world, "f64", 1);
    assert.equal(region.compareExchangeSync(next(world), 0, -0, 5), 0);
    assert.equal(region.compareExchangeSync(next(world), 0, 0, Number.NaN), 0);
    assert.equal(region.compareExchangeSync(next(world), 0, Number.NaN, 2), Number.NaN);
    assert.equal(region.loadSync(next(world), 0), 2);
  },

  async "no update is lost under contention"(world) {
    const rounds = world.transport.name === "shm" ? 20_000 : 100;
    using tickets = await Region.create(world, "u32", 1);
    using sums = await Region.create(world, "f64", 1);
    const drawn = range(rounds).map(() => tickets.fetchAddSync(0, 0, 1));
    await Promise.all(range(rounds).map(() => sums.fetchAdd(0, 0, 0.5)));
    const all = Uint32Array.from((await world.allgather(drawn)).flat()).sort();
    assert.deepEqual(all, Uint32Array.from(range(rounds * world.size)));
    assert.equal(await sums.load(0, 0), (rounds * world.size) / 2);
  },

  async "calls finish while the target spins in JavaScript"(world) {
    using region = await Region.create(world, "i32", 50_000);
    const { local } = region;
    if (world.pe === 0) spinUntil(() => Atomics.load(local, 0) === world.size - 1);
    else {
      await region.put(0, 1, new Int32Array(49_999).fill(3));
      assert.equal((await region.get(0, 49_999, 1))[0], 3);
      await region.putStrided(0, 1, Int32Array.of(3, 3), { count: 2, stride: 9 });
      region.fetchAddSync(0, 0, 1);
    }
  },

  async "a loop on load or loadSync sees another PE's write"(world) {
    using region = await Region.create(world, "f64", 2);
    await region.store(next(world), 0, 1);
    spinUntil(() => region.loadSync(world.pe, 0) === 1);
    setTimeout(() => region.store(next(world), 1, 1), 2);
    while ((await region.load(world.pe, 1)) !== 1);
    await world.barrier();
  },

  async "whoever sees a signal sees the data"(world) {
    using data = await Region.create(world, "u8", 600_001);
    using flags = await Region.create(world, "u32", 2);
    for (let round = 1; round <= 6; round++) {
      const send = round % 2 ? "putWithSignal" : "putWithSignalSync";
      data[send](next(world), 0, new Uint8Array(data.length).fill(round), { region: flags, offset: 0, add: 1 });
      assert.equal(await flags.waitUntil(0, ">=", round), round);
      assert.ok(Buffer.alloc(data.length, round).equals(data.local));
      await flags.store(previous(world), 1, round);
      await flags.waitUntil(1, "==", round);
    }
  },

  async "waitUntil wakes from sleep, and knows every test"(world) {
    using region = await Region.create(world, "i64", 1);
    setTimeout(() => region.storeSync(next(world), 0, -5), 20);
    assert.equal(await region.waitUntil(0, "!=", 0), -5n);
    for (const [test, value] of Object.entries({ "==": -5, "<": -4n, "<=": -5n, ">": -6, ">=": -5 })) {
      assert.equal(await region.waitUntil(0, test, value), -5n);
    }
    await assert.rejects(region.waitUntil(0, "=", 0), failure("tensor", /is not a test/));
    await world.barrier();
  },

  async "strided calls move blocks and leave the gaps"(world) {
    const side = 300;
    using grid = await Region.create(world, "f64", side * side);
    const source = Float64Array.from(range(4 * side), (index) => index + 1);
    await grid.putStrided(next(world), 5, source, {
      count: side,
      blockLength: 2,
      stride: side,
      localOffset: 1,
      localStride: 4,
    });
    const column = grid.getStridedSync(next(world), 6, new Float64Array(side), { count: side, stride: side });
    assert.deepEqual(
      column,
      Float64Array.from(range(side), (row) => 4 * row + 3),
    );
    const halves = await grid.getStrided(next(world), 0, new Float64Array(80_000), {
      count: 2,
      blockLength: 40_000,
      stride: 45_000,
    });
    await world.barrier();
    assert.equal(grid.local.filter(Boolean).length, 2 * side);
    assert.deepEqual(halves.subarray(40_000), grid.localView(45_000, 40_000));
  },

  async "flush and barrier wait for writes that nobody awaited"(world) {
    using region = await Region.create(world, "u16", 400);
    for (const offset of range(200)) region.store(next(world), offset, offset);
    await world.flush();
    assert.deepEqual(region.getSync(next(world), 0, 200), Uint16Array.from(range(200)));
    for (const offset of range(200)) region.put(next(world), 200 + offset, Uint16Array.of(200 + offset));
    await world.barrier();
    assert.deepEqual(region.local, Uint16Array.from(range(400)));
  },

  async "heap memory serves as source and target"(world) {
    using region = await Region.create(world, "u32", 300_000);
    const source = world.buffer("u32", region.length).fill(world.pe + 1);
    await region.put(next(world), 0, source);
    assert.deepEqual(await region.get(next(world), 0, world.buffer("u32", region.length)), source);
  },

  async "bad arguments give errors and change nothing"(world) {
    using region = await Region.create(world, "u8", 8);
    using floats = await Region.create(world, "f32", 1);
    const pe = next(world);
    region.loadSync(pe, 0);
    const two = Uint8Array.of(1, 1);
    const cases = [
      ...[world.size, -1, 0.5, "0", undefined].map((bad) => [
        "store",
        [bad, 0, 1],
        "topology",
        /is not in team "world"/,
      ]),
      ...[-1, 1.5, Number.NaN, "1", 1n].map((bad) => [
        "store",
        [pe, bad, 1],
        "tensor",
        /offset must be a whole number/,
      ]),
      ...[256, -1, 0.5, 1n, "1"].map((bad) => [
        "fetchAdd",
        [pe, 0, bad],
        "tensor",
        /u8 takes an integer from 0 to 255/,
      ]),
      ["load", [pe, 8], "tensor", /offset 8 is outside a region of 8/],
      ["put", [pe, 7, two], "tensor", /2 elements at offset 7 are outside/],
      ["put", [pe, 0, two, 1, 2], "tensor", /outside the source, which has 2/],
      ["put", [pe, 0, Int8Array.of(1)], "tensor", /must be a Uint8Array/],
      ["get", [pe, 0, 2 ** 40], "tensor", /outside a region/],
      ["putStrided", [pe, 0, two, { count: 2, stride: 8 }], "tensor", /9 elements at offset 0/],
      ["putStrided", [pe, 0, two, { count: 2, stride: 0 }], "tensor", /overwrite each other/],
      ["getStrided", [pe, 0, two, { count: 2, strides: 3 }], "tensor", /no option 'strides'/],
      ["putWithSignal", [pe, 0, two, { region, offset: 0, add: 1 }], "tensor", /must be a Region of u32/],
    ];
    for (const [name, args, kind, pattern] of cases) {
      assert.throws(() => region[`${name}Sync`](...args), failure(kind, pattern));
      await assert.rejects(region[name](...args), failure(kind, pattern));
    }
    assert.throws(() => floats.fetchOrSync(pe, 0, 1), failure("tensor", /f32 has no bitwise operations/));
    assert.throws(() => region.localView(4, 5), failure("tensor", /outside a region/));
    await world.barrier();
    assert.deepEqual(region.local, new Uint8Array(8));
    await world.barrier();
    assert.equal(region.fetchOrSync(pe, 0, -128), 0);
    assert.equal(region.loadSync(pe, 0), 128);
  },

  async "each kind knows its instances, and takes no options"(world) {
    using shared = await Region.create(world, "u8", 1);
    using own = OneSidedRegion.create(world, "u8", 1);
    const kindsOf = (value) => [value instanceof Region, value instanceof OneSidedRegion];
    assert.deepEqual([shared, own, null].flatMap(kindsOf), [true, false, false, true, false, false]);
    await assert.rejects(Region.create(world, "u8", 1, { fill: 1 }), failure("tensor", /no options/));
    assert.throws(() => OneSidedRegion.create(world, "u8", 1, { fill: 1 }), failure("tensor", /no options/));
  },

  async "after free, calls throw and views are empty"(world) {
    const region = await Region.create(world, "f32", 1000);
    const [local, piece, copy] = [region.local, region.localView(1, 2), region.clone()];
    region.loadSync(next(world), 0);
    const waiting = assert.rejects(region.waitUntil(0, ">", 0), failure("runtime", /has been freed/));
    await region.free();
    await waiting;
    assert.deepEqual([local.length, piece.length], [0, 0]);
    assert.throws(() => copy.loadSync(next(world), 0), failure("runtime", /has been freed/));
    await assert.rejects(region.put(0, 0, Float32Array.of(1)), failure("runtime", /has been freed/));
    await assert.rejects(region.free(), /has been freed/);
  },

  async "calls that go on beside a free never reach the next region's memory"(world) {
    for (let round = 0; round < 45; round++) {
      const team = await world.split(0);
      const [region, array] = [await Region.create(team, "i32", 4), await AtomicArray.create(team, "i32", team.size)];
      const untilFreed = async (call) => {
        for (const deadline = performance.now() + 20_000; performance.now() < deadline; ) await call();
      };
      const [freed, call] = [
        [region, () => region.fetchAdd(next(team), 0, 1)],
        [array, () => array.fetchAdd(next(team), 1)],
        [team, () => region.fetchAdd(next(team), 0, 1)],
      ][round % 3];
      await Promise.all([assert.rejects(untilFreed(call), failure("runtime", /has been freed/)), freed.free()]);
      using fresh = await Region.create(world, "i32", 1024);
      assert.deepEqual(fresh.local, new Int32Array(1024));
      if (freed !== team) await team.free();
    }
  },

  async "a short get keeps a NaN's bits, and may overlap its target"(world) {
    using region = await Region.create(world, "f32", 8);
    region.local.set(range(8));
    new Uint32Array(region.local.buffer, region.local.byteOffset, 8)[7] = 0xff800123;
    await world.barrier();
    // The first call to a part takes the general path.
    for (const _ of [1, 2]) {
      assert.equal(new Uint32Array(region.getSync(next(world), 6, new Float32Array(2)).buffer)[1], 0xff800123);
    }
    region.loadSync(world.pe, 0);
    assert.deepEqual(region.getSync(world.pe, 0, region.localView(1, 4)), Float32Array.of(0, 1, 2, 3));
  },

  async "a put whose source is released too early arrives, or says why not"(world) {
    using target = await Region.create(world, "i32", 100);
    const source = await Region.create(world, "i32", 1);
    source.local[0] = 7;
    const puts = range(100).map((index) => target.put(next(world), index, source.local));
    source.release();
    for (const [index, { reason }] of (await Promise.allSettled(puts)).entries()) {
      if (reason) assert.match(reason.message, /detached or shrunk before its transfer ended/);
      else assert.equal(await target.load(next(world), index), 7);
    }
  },

  async "a buffer that escaped by transfer never aliases later memory"(world) {
    const region = await Region.create(world, "u8", 4096);
    const escaped = new Uint8Array(region.local.buffer.transfer());
    await region.free();
    using later = await Region.create(world, "u8", 4096);
    escaped.fill(9);
    assert.deepEqual(later.local, new Uint8Array(4096));
  },

  async "a released handle leaves the memory to the others"(world) {
    const region = await Region.create(world, "i32", 1);
    const peek = activeMessage(world, "peek", (handle) => handle.local[0]);
    if (world.pe > 0) {
      region.release();
      assert.throws(() => region.loadSync(0, 0), failure("runtime", /has been released/));
    }
    await world.barrier();
    if (world.pe > 0) return;
    await region.store(world.size - 1, 0, 42);
    assert.equal(await peek.call(world.size - 1, region), 42);
    region.release();
  },

  async "create rejects on all when the members disagree or one is wrong"(world) {
    const last = world.pe === world.size - 1;
    await assert.rejects(Region.create(world, last ? "int" : "i32", 1), /'int' is not an element type/);
    await assert.rejects(Region.create(world, "u8", 2 ** 50), failure("runtime", /could not allocate 1 PiB/));
    if (world.size > 1) await assert.rejects(Region.create(world, "u8", last ? 2 : 1), /u8\[1\].*u8\[2\]/s);
  },

  async "a one-sided region is reached by whoever holds its handle, and freed after the last"(world) {
    await world.barrier();
    Bun.gc(true);
    await world.yield();
    const before = world.stats().heapBytes;
    let kept: OneSidedRegion<"i32">;
    const pass = activeMessage(world, "pass", async (region, hops) => {
      await region.fetchAdd(0, 1);
      if (hops > 1) pass.send(next(world), region, hops - 1);
      else kept = region.clone();
    });
    const own = OneSidedRegion.create(world, "i32", 100_000);
    own.local[99_999] = world.pe + 1;
    pass.send(next(world), own, 2 * world.size + 1);
    own.release();
    await world.barrier();
    assert.equal(kept.owner, previous(world));
    assert.equal(kept.loadSync(0), 2 * world.size + 1);
    assert.deepEqual(await kept.get(99_999, 1), Int32Array.of(previous(world) + 1));
    if (world.size > 1) assert.throws(() => kept.local, failure("topology", /memory is on PE/));
    assert.ok(world.stats().heapBytes >= before + 400_000);
    await world.barrier();
    kept.release();
    await world.barrier();
    await world.yield();
    assert.ok(world.stats().heapBytes <= before);
  },

  async "a team's flush covers a one-sided region that was made on it"(world) {
    const team = await world.split(0);
    using own = OneSidedRegion.create(team, "u8", 1 << 20);
    const regions = await team.allgather(own);
    let done = false;
    regions[next(team)].put(0, new Uint8Array(1 << 20).fill(1)).then(() => (done = true));
    await team.flush();
    assert.equal(regions[next(team)].loadSync((1 << 20) - 1), 1);
    assert.ok(done || world.size === 1 || world.transport.name !== "fabric");
    for (const region of regions) region.release();
    await team.free();
  },

  async "a handler can make a one-sided region for its caller"(world) {
    const make = activeMessage(world, "make", (length) => {
      const region = OneSidedRegion.create(world, "u8", length);
      region.local.fill(world.pe);
      setImmediate(() => region.release());
      return region;
    });
    using made = await make.call(next(world), 2);
    await Bun.sleep(2);
    await world.barrier();
    assert.deepEqual(await made.get(0, 2), new Uint8Array(2).fill(next(world)));
    await assert.rejects(made.get(0, 2, 1), failure("tensor", /but not both/));
  },

  async "free ends a waitUntil that sleeps"(world) {
    const alone = await world.split(world.pe);
    for (const free of [(region) => region.free(), () => alone.free()]) {
      const region = await Region.create(alone, "u32", 1);
      const ended = assert.rejects(region.waitUntil(0, "==", 1), failure("runtime", /has been freed/));
      await Bun.sleep(10);
      await Promise.all([ended, free(region)]);
    }
  },
});
