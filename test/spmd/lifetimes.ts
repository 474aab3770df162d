// When regions, arrays and Darcs go, and what keeps them.
import assert from "node:assert/strict";
import { AtomicArray, activeMessage, Darc, OneSidedRegion, Region } from "../../src/index.ts";
import { failure, next, range } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const MIB = 2 ** 20;

/** The heap in use once the garbage of all PEs has gone. */
async function collect(world) {
  for (let round = 0; round < 2; round++) {
    await world.barrier();
    Bun.gc(true);
    await Bun.sleep(2);
  }
  await world.barrier();
  return world.stats().heapBytes;
}

/** Takes 40 steps that each leave 4 MiB as garbage. No PE may hold as much as two thirds of it at once. */
async function staysBounded(world, step) {
  const before = await collect(world);
  let peak = 0;
  for (const index of range(40)) {
    const pending = step(index);
    if (pending instanceof Promise) await pending;
    peak = Math.max(peak, world.stats().heapBytes - before);
  }
  peak = await world.allreduce(peak, "max");
  assert.ok(peak >= 4 * MIB && peak < 106 * MIB, `${peak / MIB} MiB`);
  // The collector may keep a few that it finds on the stack.
  assert.ok((await collect(world)) - before < 13 * MIB);
}

await suite({
  "arrays that are garbage go, though only one PE has a large part": (world) =>
    staysBounded(world, async () => {
      const array = await AtomicArray.fromLocal(world, "u8", new Uint8Array(world.pe === 0 ? 4 * MIB : 1));
      array.applyAdd(0, array.local[0]);
    }),

  "regions go after their `using` scopes": (world) =>
    staysBounded(world, async () => {
      using region = await Region.create(world, "u8", 4 * MIB);
      await region.store(next(world), 0, region.local[1]);
    }),

  "one-sided regions and buffers go in a loop that never awaits": (world) =>
    staysBounded(world, (index) => {
      (index % 2 ? OneSidedRegion.create(world, "u8", 4 * MIB).local : world.buffer("u8", 4 * MIB))[0] = 1;
    }),

  async "a handler returns a region that it made, with or without `using`"(world) {
    const make = activeMessage(world, "make", async (index) => {
      const blob = OneSidedRegion.create(world, "u8", 4 * MIB);
      using _ = index % 2 ? blob : undefined;
      blob.local[0] = index;
      return blob;
    });
    await staysBounded(world, async (index) =>
      assert.equal(await (await make.call(next(world), index)).load(0), index),
    );
  },

  async "a loop that makes regions and sends them is asked to flush"(world) {
    const take = activeMessage(world, "take", (region) => void region.loadSync(0));
    await staysBounded(
      world,
      () => take.send(next(world), OneSidedRegion.create(world, "u8", 4 * MIB)) || world.flush(),
    );
  },

  async "a handler may release a handle that it borrows"(world) {
    const release = activeMessage(world, "release", (region) => region.release());
    const region = await Region.create(world, "u8", 1);
    const { local } = region;
    await release.call(world.pe, region);
    region.release();
    assert.equal(local.length, 0);
  },

  async "a freed team's handlers let go of what they close over"(world) {
    const teams = [];
    while (teams.length < 10) teams.push(await world.split(0));
    const use = (team, state) =>
      activeMessage(team, "use", () => state)
        .call(next(team))
        .then(() => new WeakRef(state));
    const states = await Promise.all(teams.map((team) => use(team, {})));
    for (const team of teams) await team.free();
    await collect(world);
    assert.ok(states.filter((state) => state.deref()).length < 4);
  },

  async "a view, a subarray, an iterator and a pending wait each keep their object"(world) {
    const array = () => AtomicArray.create(world, "u32", 10 * world.size, { fill: 7 });
    const flags = async () => {
      const region = await Region.create(world, "u32", 1);
      return world.pe === 0 ? [region.waitUntil(0, "==", 1)] : [region];
    };
    const kept = await (async () => ({
      view: (await array()).local.subarray(1),
      buffer: OneSidedRegion.create(world, "u8", 8).local.fill(7).buffer,
      part: (await array()).subarray(2),
      own: (await array()).localIter(),
      all: (await array())[Symbol.asyncIterator](),
      flags: await flags(),
    }))();
    await collect(world);
    assert.deepEqual([kept.view[8], new Uint8Array(kept.buffer)[7], await kept.part.load(0)], [7, 7, 7]);
    assert.deepEqual([await kept.own.sum(), (await kept.all.next()).value], [70, 7]);
    if (world.pe === 1) await kept.flags[0].store(0, 0, 1);
    if (world.pe === 0) assert.equal(await kept.flags[0], 1);
  },

  async "a handle on another PE or in a waiting message keeps its object"(world) {
    const got = [];
    const define = () => activeMessage(world, "late", (region) => void got.push(region.clone()));
    if (world.pe === 0) {
      const make = () => {
        const region = OneSidedRegion.create(world, "u8", 1);
        region.local[0] = 7;
        return region;
      };
      const late = define();
      for (const _ of range(10)) late.send(1, make());
      Bun.gc(true);
      await Bun.sleep(2);
    }
    await world.allreduce(0);
    if (world.pe > 0) define();
    await collect(world);
    assert.deepEqual(await Promise.all(got.map((region) => region.load(0))), world.pe === 1 ? Array(10).fill(7) : []);
  },

  async "a view that a handler takes of a borrowed handle outlasts the handler"(world) {
    const views = [];
    const keep = activeMessage(world, "keep", (array) => void views.push(array.local));
    const array = await AtomicArray.create(world, "u8", world.size, { fill: 7 });
    if (world.pe > 0) array.release();
    await world.barrier();
    if (world.pe === 0) keep.sendAll(array);
    array.release();
    await collect(world);
    assert.deepEqual(views, [Uint8Array.of(7)]);
  },

  async "a Darc that is garbage is dropped"(world) {
    let drops = 0;
    const onDrop = () => drops++;
    for (const index of range(20)) await Darc.create(world, index, { onDrop });
    await collect(world);
    assert.ok(drops > 15);
  },

  async "a loop that makes Darcs prompts the collections that drop them"(world) {
    let [made, drops] = [0, 0];
    const onDrop = () => drops++;
    // So few and small that neither their bytes nor the engine's own garbage call for a collection.
    for (; made < 100 && (await world.allreduce(drops, "min")) === 0; made++) {
      await Darc.create(world, made, { onDrop });
      await Bun.sleep(1 + made);
    }
    assert.ok(made < 100);
  },

  async "a barrier drops a Darc that has left its scope, after the messages that still use it"(world) {
    let [log, dropped] = [];
    const write = activeMessage(world, "write", async (line) => {
      await Bun.sleep(10);
      log.value.push(line);
    });
    {
      using darc = await Darc.create(world, [], { onDrop: (lines) => (dropped = [...lines]) });
      log = darc;
      write.send(next(world), "last");
    }
    await world.barrier();
    assert.deepEqual(dropped, ["last"]);
    assert.throws(() => log.value, failure("runtime", /has been released. Its `using` scope has ended/));
  },

  async "a handler keeps what it closes over past the end of a `using` scope"(world) {
    const setUp = async () => {
      using darc = await Darc.create(world, 1, { onDrop() {} });
      using array = await AtomicArray.create(world, "u8", world.size, { fill: 2 });
      using region = await Region.create(world, "u8", 1);
      const view = region.local.fill(4);
      return activeMessage(world, "peek", () => darc.value + array.local[0] + view[0]);
    };
    const peek = await setUp();
    await collect(world);
    assert.deepEqual(await peek.callAll(), Array(world.size).fill(7));
  },
});
