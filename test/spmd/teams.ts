import assert from "node:assert/strict";
import { AtomicArray, activeMessage, Darc, GlobalRwDarc, LocalRwDarc, Region } from "../../src/index.ts";
import { failure, next, previous, range, spinUntil } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

await suite({
  async "split orders by key, nests, and translates"(world) {
    const half = await world.split(world.pe % 2, -world.pe);
    const members = range(world.size).filter((pe) => pe % 2 === world.pe % 2);
    assert.deepEqual(half.worldPes, members.toReversed());
    assert.deepEqual([half.translate(half.pe, world), world.translate(world.pe, half)], [world.pe, half.pe]);
    if (world.size > 1) assert.equal(world.translate(world.pe === 0 ? 1 : world.pe - 1, half), null);
    const rest = await half.split(half.pe === 0 ? null : 5);
    assert.deepEqual(rest?.worldPes, half.pe === 0 ? undefined : half.worldPes.slice(1));
    await half.free();
    assert.equal(await rest?.allreduce(1), rest?.size);
    await assert.rejects(half.barrier(), failure("runtime", /has been freed/));
    await assert.rejects(world.free(), /the world cannot be freed/);
  },

  async "outstanding collectives on many teams hold no array call up"(world) {
    if (world.size === 1) return;
    const teams = [];
    for (let index = 0; index < 70; index++) teams.push(await world.subteam([0, 1]));
    using array = await AtomicArray.create(world, "i32", 1);
    if (world.pe > 0) await world.barrier();
    const sums = teams.map((team) => team?.allreduce(1));
    if (world.pe === 0) await array.batchAdd([0], 1).then(() => world.barrier());
    assert.deepEqual(new Set(await Promise.all(sums)), new Set([world.pe < 2 ? 2 : undefined]));
    for (const team of teams) await team?.free();
  },

  async "subteam takes a list or a range, and rejects a bad one on all"(world) {
    const reversed = await world.subteam(range(world.size).reverse());
    assert.equal(reversed.pe, world.size - 1 - world.pe);
    const even = await world.subteam({ start: 0, stride: 2, count: Math.ceil(world.size / 2) });
    assert.equal(even?.pe, world.pe % 2 ? undefined : world.pe / 2);
    assert.equal(await world.subteam([]), null);
    await assert.rejects(world.subteam({ start: 0, step: 2, count: 1 }), /takes a list of PEs, or/);
    await assert.rejects(world.subteam([0, 0]), /lists PE 0 twice/);
    await assert.rejects(world.subteam(world.pe === 0 ? [world.size] : [0]), /is not in team/);
    await assert.rejects(world.split(world.pe === 0 ? 0.5 : 0), /color must be an integer/);
    if (world.size > 1) await assert.rejects(world.subteam([world.pe]), failure("parallelism", /PEs \[0\]/));
  },

  async "messages, regions and handles use a team's own numbers"(world) {
    const team = await world.subteam(range(world.size).reverse());
    const region = await Region.create(team, "i32", 1);
    const who = activeMessage(team, "who", (handle) => [world.pe, handle === team]);
    activeMessage(world, "who", () => "the world's");
    assert.deepEqual(await who.call(0, team), [world.size - 1, true]);
    await region.store(next(team), 0, team.pe);
    await team.barrier();
    assert.equal(region.local[0], previous(team));
    await team.free();
    assert.throws(() => who.send(0, team), failure("runtime", /has been freed/));
    assert.throws(() => region.loadSync(0, 0), failure("runtime", /has been freed/));
  },

  async "a handle for a PE outside its team throws at the sender, and is not counted"(world) {
    const alone = await world.split(world.pe);
    let dropped = false;
    const darc = await Darc.create(alone, 0, { onDrop: () => (dropped = true) });
    const take = activeMessage(world, "take", () => darc);
    const refusal = failure("topology", /cannot travel to world PE \d+, which is not in that team/);
    for (const handle of world.size > 1 ? [alone, darc] : []) {
      assert.throws(() => take.sendAll(handle), refusal);
      await assert.rejects(take.callAll(handle), refusal);
      assert.throws(() => take.send(next(world), handle), refusal);
      await assert.rejects(take.call(next(world), handle), refusal);
      await assert.rejects(take.call(next(world)), refusal);
    }
    await world.barrier();
    darc.release();
    await alone.barrier();
    assert.equal(dropped, true);
  },

  async "a message sent after one team's barrier waits for the code after it, on any team"(world) {
    const other = await world.split(0);
    let round = 0;
    const check = activeMessage(other, "check", (sentIn) => assert.ok(sentIn <= round));
    for (let index = 1; index <= 50; index++) {
      const passed = world.barrier();
      // The others pass meanwhile, so their messages are here before this PE has seen the barrier end.
      if (index % 10 === 0 && world.pe === 0) Bun.sleepSync(5);
      await passed;
      round = index;
      check.send(0, round);
      await other.flush();
    }
    await other.free();
  },

  async "a message that is refused gives its handles back"(world) {
    if (world.size === 1) return;
    let dropped = false;
    const darc = await Darc.create(world, 0, { onDrop: () => (dropped = true) });
    if (world.pe === 0) await assert.rejects(activeMessage(world, "unheard", () => {}).call(1, darc), /"unheard"/);
    darc.release();
    await world.barrier();
    assert.equal(dropped, true);
  },

  async "a callAll that rejects gives back the handles in its other replies"(world) {
    let dropped = false;
    const darc = await Darc.create(world, 0, { onDrop: () => (dropped = true) });
    const echo = activeMessage(world, "echo", (handle) => (world.pe === 0 ? assert.fail("not here") : handle));
    await assert.rejects(echo.callAll(darc), /not here/);
    darc.release();
    await world.barrier();
    assert.equal(dropped, true);
  },

  async "freeing a team drops a Darc whose onDrop releases other handles"(world) {
    const team = await world.split(0);
    const darc = await Darc.create(team, [], { onDrop: (held) => held.pop().release() });
    const held = darc.value;
    held.push(await Darc.create(team, 0));
    await team.free();
    assert.deepEqual(held, []);
  },

  async "an onDrop that a team's free runs may read a Darc that is yet to go"(world) {
    const team = await world.split(0);
    const seen = [];
    await Darc.create(team, 0, { onDrop: () => seen.push(later.value) });
    const later = await Darc.create(team, 7);
    await team.free();
    assert.deepEqual(seen, [7]);
  },

  async "a freed team's message stays refused while its successor sends the like"(world) {
    const team = await world.split(0);
    const old = activeMessage(team, "old", () => {});
    old.send(next(team), 0);
    await team.free();
    const got = [];
    const successor = activeMessage(world, "successor", (value) => void got.push(value));
    successor.send(next(world), 1);
    assert.throws(() => old.send(next(world), 2), failure("runtime", /has been freed/));
    await world.barrier();
    assert.deepEqual(got, [1]);
  },

  async "a freed team lets go of what its handlers hold"(world) {
    const tables = [];
    const phase = async () => {
      const team = await world.split(0);
      const table = [1, 2, 3];
      tables.push(new WeakRef(table));
      await activeMessage(team, "look", (index) => table[index]).call(next(team), 0);
      await team.free();
    };
    for (let round = 0; round < 20; round++) await phase();
    await Bun.sleep(1);
    Bun.gc(true);
    // The collector may keep a few that it finds on the stack.
    assert.ok(tables.filter((table) => table.deref()).length < 10);
  },

  async "overlapping teams' barriers do not wait on each other"(world) {
    const [a, b] = [await world.split(0), await world.split(0)];
    const gate = Promise.withResolvers();
    activeMessage(a, "block", () => gate.promise).send(next(a));
    let passed = false;
    const early = world.pe % 2 === 0 && a.barrier();
    await b.barrier();
    const first = (early || a.barrier()).then(() => {
      passed = true;
    });
    await b.barrier();
    assert.equal(passed, false);
    gate.resolve();
    await first;
  },

  async "a Darc arrives as the target's own value, and is dropped once, after its last holder"(world) {
    let [drops, kept, lent] = [0, undefined, undefined];
    const onDrop = (value) => {
      drops += value.pe + 1;
    };
    const darc = await Darc.create(world, { pe: world.pe }, { onDrop });
    const look = activeMessage(world, "look", async (handle, keep) => {
      await Bun.sleep(1);
      if (keep) kept = handle.clone();
      lent = handle;
      return [handle.value.pe, handle];
    });
    if (world.pe === 0) {
      const [pe, returned] = await look.call(world.size - 1, darc, false);
      assert.deepEqual([pe, returned.value], [world.size - 1, darc.value]);
      returned.release();
      look.call(world.size - 1, darc, true).then(([, handle]) => handle.release());
    }
    darc.release();
    darc.release();
    assert.throws(() => darc.value, failure("runtime", /has been released/));
    await world.barrier();
    await world.barrier();
    assert.equal(drops, 0);
    if (lent) assert.throws(() => lent.value, failure("runtime", /must clone/));
    await world.barrier();
    kept?.release();
    await world.barrier();
    assert.equal(drops, world.pe + 1);
  },

  async "a Darc lives while only messages hold it"(world) {
    let dropped = false;
    const onDrop = () => Bun.sleep(2).then(() => (dropped = true));
    const hop = activeMessage(world, "hop", (handle, left) => {
      assert.equal(handle.value, world.pe);
      if (left > 0) hop.send((world.pe + left) % world.size, handle, left - 1);
    });
    {
      using darc = await Darc.create(world, world.pe, { onDrop });
      hop.sendAll(darc, 20);
      using shared = await world.broadcast(world.pe === 0 ? darc : undefined, 0);
      assert.equal(shared.value, world.pe);
    }
    await world.barrier();
    assert.equal(dropped, true);
  },

  async "a LocalRwDarc admits readers together and writers alone, in order"(world) {
    using darc = await LocalRwDarc.create(world, 0);
    const log = [];
    const hold = (name) => async (value, replace) => {
      log.push(`${name}<${value}`);
      await Bun.sleep(2);
      replace?.(value + 1);
      log.push(`${name}>`);
    };
    await Promise.all([
      darc.read(hold("a")),
      darc.read(hold("b")),
      darc.write(hold("W")),
      darc.read(hold("c")),
      darc.write(hold("X")),
    ]);
    assert.deepEqual(log.slice(0, 2), ["a<0", "b<0"]);
    assert.deepEqual(log.slice(4), ["W<0", "W>", "c<1", "c>", "X<1", "X>"]);
    await assert.rejects(
      darc.write(() => assert.fail("in the body")),
      /in the body/,
    );
    await assert.rejects(darc.read(), failure("tensor", /must be a function/));
    await assert.rejects(
      Darc.create(world, 0, () => {}),
      failure("configuration", /an object with onDrop/),
    );
    await assert.rejects(Darc.create(world, 0, { ondrop() {} }), failure("configuration", /'ondrop'.*onDrop/));
    assert.equal(Bun.inspect(darc), "LocalRwDarc(2)");
    const late = await darc.write((_, replace) => replace);
    assert.throws(() => late(9), failure("runtime", /given up the lock/));
    assert.equal(await darc.read((value) => value), 2);
  },

  async "a GlobalRwDarc is free once write has resolved, though its last holder never awaits again"(world) {
    using darc = await GlobalRwDarc.create(world, null);
    using turn = await Region.create(world, "i32", 1);
    // The PE that grants the lock must await, and which one that is follows from the Darc's key.
    const keeper = darc.object.key % world.size;
    const [first, second] = range(world.size + 1).map((step) => (keeper + 1 + step) % world.size);
    const reach = (value) => turn.waitUntil(0, ">=", value);
    if (world.pe === first) {
      await darc.write(() => turn.store(second, 0, 1));
      if (first !== second) spinUntil(() => turn.loadSync(first, 0) === 2);
    }
    if (world.pe === second) await reach(1).then(() => darc.write(() => turn.store(first, 0, 2)));
    await world.barrier();
    assert.equal(await turn.load(first, 0), 2);
  },

  async "a GlobalRwDarc excludes across the team, and starves nobody"(world) {
    using darc = await GlobalRwDarc.create(world, null);
    using cells = await Region.create(world, "i32", 2);
    let writing = true;
    const reader = async () => {
      while (writing) await darc.read(async () => assert.equal(await cells.load(0, 0), await cells.load(0, 1)));
    };
    const readers = [reader(), reader()];
    for (let round = 0; round < 10; round++) {
      await darc.write(async () => {
        for (const offset of [0, 1]) await cells.store(0, offset, (await cells.load(0, offset)) + 1);
      });
    }
    writing = false;
    await Promise.all(readers);
    await world.barrier();
    assert.equal(await cells.load(0, 1), 10 * world.size);
  },
});
