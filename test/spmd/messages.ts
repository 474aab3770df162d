import assert from "node:assert/strict";
import fc from "fast-check";
import { AtomicArray, activeMessage, Region, TaskGroup } from "../../src/index.ts";
import { failure, next, previous, range, spinUntil } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";
import { valueCases } from "./message-values.ts";

await suite({
  async "call, callAll, send and sendAll reach their PEs"(world) {
    const got = [];
    const add = activeMessage(world, "add", (...terms) => terms.reduce((sum, term) => sum + term, world.pe));
    const note = activeMessage(world, "note", (...args) => void got.push(args));
    for (const count of [0, 1, 2, 3, 4, 64, 65]) {
      assert.equal(await add.call(next(world), ...new Array(count).fill(2)), next(world) + 2 * count);
    }
    assert.deepEqual(
      await add.callAll(10),
      range(world.size).map((pe) => pe + 10),
    );
    assert.equal(note.send(next(world), -0, Number.NaN), true);
    await world.barrier();
    assert.deepEqual(got.splice(0), [[-0, Number.NaN]]);
    await world.barrier();
    note.sendAll(`from ${world.pe}`);
    await world.barrier();
    assert.deepEqual(
      got.flat().sort(),
      range(world.size).map((pe) => `from ${pe}`),
    );
    assert.equal(await note.call(0), undefined);
  },

  ...valueCases,

  async "messages of one name start in order, through back-pressure and a slow receiver"(world) {
    const expected = new Array(world.size).fill(0);
    const step = activeMessage(world, "step", (source, index) => {
      assert.equal(index.index ?? index, expected[source]++);
      if (world.pe === 0 && index % 20_000 === 1) Bun.sleepSync(5);
    });
    const count = Math.ceil(100_000 / world.size);
    let refusals = 0;
    for (let index = 0; index < count; index++) {
      const value =
        index % 5000 === 0 ? { index, padding: new Uint8Array(70_000) } : index % 7 === 0 ? { index } : index;
      for (let pe = 0; pe < world.size; pe++) {
        if (step.send(pe, world.pe, value)) continue;
        refusals++;
        await world.flush();
      }
    }
    await world.barrier();
    assert.deepEqual(expected, new Array(world.size).fill(count));
    assert.ok(refusals > 0);
  },

  async "lone messages keep their order among larger ones, past a full ring and to a sleeping PE"(world) {
    const seen = [];
    const note = activeMessage(world, "lone", (index) => seen.push(index));
    await world.barrier();
    if (world.pe % 2 === 1) Bun.sleepSync(30);
    for (const index of range(700)) {
      if (index % 97 === 0) note.send(next(world), index, new Uint8Array(100 * index));
      else note.send(next(world), index);
      await new Promise(setImmediate);
    }
    await world.barrier();
    assert.deepEqual(seen, range(700));
    for (let count = 701; count < 705; count++) {
      await Bun.sleep(world.pe === 0 ? 3 : 0);
      if (world.pe === 0) assert.equal(await note.call(next(world), 0), count);
    }
  },

  async "a PE that answers calls without a pause still serves timers and finishes collectives"(world) {
    const echo = activeMessage(world, "rally", (value) => value);
    let [ticked, summed] = [false, false];
    setTimeout(() => (ticked = true), 2);
    const sum = world.allreduce(new Float32Array(50_000).fill(1)).finally(() => (summed = true));
    for (let index = 0; index < 1e6 && !(ticked && summed); index++) {
      assert.equal(await echo.call(next(world), index), index);
    }
    assert.ok(ticked && summed);
    assert.equal((await sum)[0], world.size);
  },

  async "many calls travel in few frames"(world) {
    const double = activeMessage(world, "double", (value) => 2 * value);
    await world.barrier();
    const before = world.stats().framesSent;
    const doubled = await Promise.all(range(20_000).map((value) => double.call(next(world), value)));
    assert.ok(doubled.every((value, index) => value === 2 * index));
    assert.ok(world.stats().framesSent - before < 500);
  },

  async "a handler runs only while its PE awaits"(world) {
    using region = await Region.create(world, "i32", 1);
    let runs = 0;
    const run = activeMessage(world, "run", () => void runs++);
    const before = runs;
    for (let index = 0; index < 10_000; index++) run.send(world.pe);
    for (let index = 0; index < 20; index++) region.fetchAddSync(next(world), 0, 1);
    assert.equal(runs, before);
    await world.flush();
    assert.equal(runs, 10_000);
  },

  async "a loop of calls that finish at once still serves handlers and timers"(world) {
    using region = await Region.create(world, "i32", 1);
    for (const [index, spin] of [() => region.load(world.pe, 0), () => world.flush(), () => world.yield()].entries()) {
      let [heard, timed] = [false, false];
      activeMessage(world, `stop ${index}`, () => {
        heard = true;
      }).send(next(world));
      setTimeout(() => {
        timed = true;
      }, 1);
      while (!(heard && timed)) await spin();
    }
  },

  async "a message waits for its handler, and flush waits for that"(world) {
    using defined = await Region.create(world, "i32", 1);
    const order = [];
    if (world.pe === 0) await Bun.sleep(30);
    const late = activeMessage(world, "late", (index) => void order.push(index));
    defined.storeSync(world.pe, 0, 1);
    if (world.pe === world.size - 1) for (const index of range(5)) late.send(0, index);
    await world.flush();
    if (world.pe === world.size - 1) assert.equal(defined.loadSync(0, 0), 1);
    await world.barrier();
    assert.deepEqual(order, world.pe === 0 ? range(5) : []);
  },

  async "a held message starts when the handler of another held message defines its own"(world) {
    const team = await world.split(0);
    const arrived = Promise.withResolvers();
    const last = activeMessage(team, "last", () => arrived.resolve());
    if (world.pe === 0 && world.size > 1) {
      const reply = activeMessage(team, "work", () => {}).call(1, 41);
      activeMessage(team, "setup", () => {}).send(1);
      last.send(1);
      assert.equal(await reply, 42);
    } else if (world.pe === 1) {
      await arrived.promise;
      await new Promise((worked) => {
        const work = (value) => worked() ?? value + 1;
        activeMessage(team, "setup", () => void activeMessage(team, "work", work));
      });
    }
    await team.free();
  },

  async "a wait that a getter begins does not hide its send from later waits"(world) {
    let settled = 0;
    const slow = activeMessage(world, "slow", () => Bun.sleep(5).then(() => settled++));
    const value = Object.defineProperty({}, "key", { enumerable: true, get: () => void world.waitAll() });
    for (const [index, args] of [[value], [value, 1]].entries()) {
      slow.send(world.pe, ...args);
      await world.waitAll();
      assert.equal(settled, index + 1);
    }
  },

  async "flush after a barrier or a finished call needs nothing of a busy PE"(world) {
    using region = await Region.create(world, "i32", 1);
    const idle = activeMessage(world, "idle", () => {});
    idle.send(0);
    await idle.call(0);
    await world.barrier();
    if (world.pe === 0) spinUntil(() => region.loadSync(0, 0) === world.size - 1);
    else await world.flush().then(() => region.fetchAdd(0, 0, 1));
  },

  async "a handler that is undefined at a barrier is an error that names it"(world) {
    if (world.size === 1) return;
    const [sent, called] =
      world.pe === 0 ? ["only sent", "only called"].map((name) => activeMessage(world, name, () => {})) : [];
    if (called) await assert.rejects(called.call(1), failure("parallelism", /PE 1 .*"only called"/));
    await world.barrier();
    sent?.send(1);
    await assert.rejects(world.barrier(), failure("parallelism", /PE 1 .*"only sent"/));
  },

  async "a message sent after a barrier waits for the code after that barrier"(world) {
    let round = 0;
    const check = activeMessage(world, "check", (sentIn) => assert.equal(sentIn, round));
    for (let index = 1; index <= 100; index++) {
      await world.barrier();
      round = index;
      check.send((world.pe + index) % world.size, round);
    }
  },

  async "that holds for barriers that pass together, and for the one that frees a team"(world) {
    let round = 0;
    const check = activeMessage(world, "check teams", (sentIn) => assert.ok(sentIn <= round));
    const teams = [await world.split(0), await world.split(0, -world.pe), await world.split(0)];
    for (let index = 1; index <= 150; index++) {
      if (index % 2) await Promise.all(teams.map((team) => team.barrier()));
      else await (await world.split(0)).free();
      round = index;
      check.sendAll(round);
    }
    for (const team of teams) await team.free();
  },

  async "each wait covers the sends before it, when an earlier one began amid them"(world) {
    using handled = await Region.create(world, "i32", 1);
    const add = activeMessage(world, "add up", (source, amount) => void handled.fetchAddSync(source, 0, amount));
    let sent = 0;
    const burst = (length) => {
      for (let left = length; left > 0; left--, sent++) add.send(next(world), world.pe, 1);
    };
    const waits = [() => world.flush(), () => world.waitAll(), () => world.barrier()];
    for (const [first, second] of waits.flatMap((wait) => waits.map((other) => [wait, other]))) {
      burst(3);
      const earlier = first();
      burst(20);
      await second();
      await earlier;
      assert.equal(handled.loadSync(world.pe, 0), sent);
      await world.barrier();
    }
    assert.equal(handled.local[0], sent);
  },

  async "a barrier does not wait for reads that begin after it"(world) {
    using region = await Region.create(world, "i32", 1);
    using array = await AtomicArray.create(world, "i32", world.size);
    let stop = false;
    const readers = [() => region.load(next(world), 0), () => array.load(next(world))].map(async (read) => {
      while (!stop) await read();
    });
    await world.barrier().finally(() => (stop = true));
    await Promise.all(readers);
  },

  async "a barrier waits for the writes that handlers began and did not await"(world) {
    using region = await Region.create(world, "i32", 1);
    using array = await AtomicArray.create(world, "i32", 1);
    const hop = activeMessage(world, "hop", (left) => {
      array.applyAdd(0, 1);
      void region.fetchAdd(0, 0, 1);
      if (left > 1) hop.send(next(world), left - 1);
    });
    for (let round = 1; round <= 20; round++) {
      hop.send(next(world), round);
      await world.barrier();
      const total = (world.size * round * (round + 1)) / 2;
      if (world.pe === 0) assert.deepEqual([region.local[0], array.local[0]], [total, total]);
      await world.barrier();
    }
  },

  async "a loop of waits for nothing lets timers run"(world) {
    using empty = await AtomicArray.create(world, "u8", 0);
    for (const wait of [() => new TaskGroup().wait(), () => Array.fromAsync(empty)]) {
      let rang = false;
      setTimeout(() => (rang = true), 1);
      for (let left = 1e6; !rang; await wait()) assert.ok(left-- > 0);
    }
  },

  async "barrier waits for random graphs of nested, async messages"(world) {
    const { tree } = fc.letrec((tie) => ({
      tree: fc.record({
        pe: fc.nat(world.size - 1),
        how: fc.constantFrom("send", "call", "unawaited call", "sleep", "flush"),
        children: fc.oneof({ maxDepth: 5 }, fc.constant([]), fc.array(tie("tree"), { maxLength: 3 })),
      }),
    }));
    const size = (node) => node.children.reduce((sum, child) => sum + size(child), 1);
    let visits = 0;
    const visit = activeMessage(world, "visit", async ({ children }) => {
      for (const child of children) {
        if (child.how === "sleep") await Bun.sleep(1);
        if (child.how === "call") await visit.call(child.pe, child);
        else if (child.how === "unawaited call") visit.call(child.pe, child);
        else visit.send(child.pe, child);
        if (child.how === "flush") await world.flush();
      }
      visits++;
    });
    for (const root of fc.sample(tree, { seed: world.pe + 1, numRuns: 25 })) {
      visit.send(root.pe, root);
      await world.barrier();
      const missing = size(root) - visits;
      visits = 0;
      assert.equal(await world.allreduce(missing), 0);
      await world.barrier();
    }
  },

  async "a handler must not call a collective"(world) {
    const meet = activeMessage(world, "meet", () => world.barrier());
    await assert.rejects(meet.call(next(world)), failure("parallelism", /handler "meet" called barrier/));
  },

  async "a task group waits for its own messages alone, and waitAll for all"(world) {
    using done = await Region.create(world, "i32", 2);
    const gate = Promise.withResolvers();
    const open = activeMessage(world, "open", () => gate.resolve());
    const work = activeMessage(world, "work", async (source, slot) => {
      await (slot === 0 ? Bun.sleep(3) : gate.promise.then(() => Bun.sleep(3)));
      await done.fetchAdd(source, slot, 1);
    });
    work.send(next(world), world.pe, 1);
    {
      await using group = new TaskGroup();
      group.send(work, previous(world), world.pe, 0);
      group.sendAll(work, world.pe, 0);
      group.call(work, 0, world.pe, 0);
      await group.wait();
      assert.equal(done.loadSync(world.pe, 0), world.size + 2);
      group.callAll(work, world.pe, 0);
    }
    assert.deepEqual(done.getSync(world.pe, 0, 2), Int32Array.of(2 * world.size + 2, 0));
    open.send(next(world));
    await world.waitAll();
    assert.equal(done.loadSync(world.pe, 1), 1);
    await world.barrier();
  },
});
