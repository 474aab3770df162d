// Programs whose end, or whose output, is the subject. The first argument picks one.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import {
  AtomicArray,
  activeMessage,
  Darc,
  GlobalRwDarc,
  init,
  LocalRwDarc,
  Region,
  TaskGroup,
} from "../../src/index.ts";

const world = await init();

const programs = {
  async "ends without shutdown"() {
    const hop = activeMessage(world, "hop", async (left) => {
      await Bun.sleep(5);
      if (left > 0) hop.send((world.pe + 1) % world.size, left - 1);
      else console.log("last hop");
    });
    if (world.pe === 0) hop.send(1, 5);
  },

  async "shuts down amid collectives"() {
    const team = await world.split(0);
    const sum = () =>
      team.allreduce(new Float32Array(1e6).fill(1)).then(
        ([first]) => first,
        ({ kind }) => kind,
      );
    // Only PE 0 makes the fourth call.
    const sums = Array.from({ length: 4 - world.pe }, sum);
    await world.shutdown();
    console.log((await Promise.all(sums)).join());
  },

  async "awaits only a handler"() {
    const { promise, resolve } = Promise.withResolvers();
    const wake = activeMessage(world, "wake", resolve);
    if (world.pe === 0) setTimeout(() => wake.sendAll("woken"), 100);
    console.log(await promise);
    await world.barrier();
  },

  async "ends while another waits"() {
    if (world.pe === 0) await world.barrier();
  },

  async "send handler throws"() {
    const boom = activeMessage(world, "boom", () => {
      throw new TypeError("no reply to carry this");
    });
    if (world.pe === 0) boom.send(1);
    await world.barrier();
  },

  async "call stalls"() {
    if (world.pe === 1) return Bun.sleep(20_000);
    await activeMessage(world, "nowhere", () => {}).call(1);
  },

  async "waits time out"() {
    using region = await Region.create(world, "u32", 1);
    const darc = await Darc.create(world, 0, { onDrop: () => console.log("dropped") });
    const slow = activeMessage(world, "slow", (handle) => Bun.sleep(1500).then(() => handle));
    const waits = [region.waitUntil(0, "==", 7), slow.call(1 - world.pe, darc)];
    darc.release();
    for (const { reason } of await Promise.allSettled(waits)) console.log(reason.kind, reason.message);
    await Bun.sleep(1500);
  },

  async "waits again after a time-out"() {
    using lock = await GlobalRwDarc.create(world, 0);
    using turn = await Region.create(world, "u32", 1);
    let runs = 0;
    const run = activeMessage(world, "run", () => void runs++);
    const timedOut = (error) => error.kind === "communication";
    if (world.pe === 1) {
      // It keeps the lock too, and serves nothing until PE 0 has given up.
      while (turn.loadSync(1, 0) === 0) Bun.sleepSync(5);
    } else {
      const group = new TaskGroup();
      group.send(run, 1);
      const waits = () => [world.flush(), world.waitAll(), group.wait(), lock.write(() => {})];
      for (const _ of [1, 2]) await Promise.all(waits().map((wait) => assert.rejects(wait, timedOut)));
      turn.storeSync(1, 0, 1);
      await Promise.all(waits());
    }
    await world.barrier();
    console.log(runs);
  },

  async "meets after a call has timed out"() {
    using turn = await Region.create(world, "u32", 1);
    let runs = 0;
    const run = activeMessage(world, "run", () => void runs++);
    const timedOut = (error) => error.kind === "communication";
    if (world.pe === 1) while (turn.loadSync(1, 0) === 0) Bun.sleepSync(5);
    else {
      // Large enough to be still on its way when PE 1 comes to the barrier.
      await assert.rejects(run.call(1, new Uint8Array(8 << 20)), timedOut);
      await Promise.all([world.flush(), world.waitAll()].map((wait) => assert.rejects(wait, timedOut)));
      turn.storeSync(1, 0, 1);
    }
    await world.barrier();
    console.log(runs);
  },

  async "reads after a writer has timed out"() {
    const outlast = async (darc) => {
      await darc.read(async () => {
        await assert.rejects(darc.write(assert.fail), /timed out/);
        console.log(await darc.read((value) => value));
      });
    };
    const darcs = [await LocalRwDarc.create(world, "local"), await GlobalRwDarc.create(world, "global")];
    // PE 1 waits in no call, which would time out too.
    using done = await Region.create(world, "u32", 1);
    if (world.pe === 0) await Promise.all(darcs.map(outlast)).then(() => done.store(1, 0, 1));
    else while (done.loadSync(1, 0) === 0) await Bun.sleep(5);
  },

  async "queues more work than fits in a time-out"() {
    const array = await AtomicArray.create(world, "f64", 2);
    const indices = new Uint32Array(1 << 20);
    // Each batch gives the event loop turns, so a slow timer stretches it on any machine.
    const drag = setInterval(() => Bun.sleepSync(4), 1);
    await Promise.all(Array.from({ length: 16 }, () => array.batchAdd(indices, 1)));
    clearInterval(drag);
    console.log(await array.load(0));
  },

  async "waits in vain amid traffic"() {
    const array = await AtomicArray.create(world, "i32", 2);
    const region = await Region.create(world, "i32", 1);
    const traffic = async () => {
      for (const deadline = performance.now() + 20_000; performance.now() < deadline; ) {
        await (world.pe === 0 ? Bun.sleep(10).then(() => region.get(1, 0, 1)) : array.load(0));
      }
    };
    await Promise.race(world.pe === 0 ? [world.allreduce(1), traffic()] : [traffic()]);
    world.abort("no time-out came");
  },

  async "computes past a time-out"() {
    const slow = activeMessage(world, "slow", () => Bun.sleep(400));
    if (world.pe === 1) return Bun.sleep(1500);
    const reply = slow.call(1);
    await Bun.sleep(300);
    await world.yield();
    Bun.sleepSync(1200);
    await reply;
  },

  "times out after its main module"() {
    Region.create(world, "u32", 1)
      .then((region) => region.waitUntil(0, "==", 1))
      .catch(({ kind }) => console.log(kind));
  },

  async idles() {
    using region = await Region.create(world, "u32", 1);
    await region.store(1 - world.pe, 0, 0);
    const waits = world.pe === 0 ? region.waitUntil(0, "==", 1) : Bun.sleep(2600).then(() => region.store(0, 0, 1));
    await Bun.sleep(500);
    const start = process.cpuUsage();
    await Bun.sleep(2000);
    const { user, system } = process.cpuUsage(start);
    console.log((user + system) / 2e6);
    await waits;
  },

  async "starts operations in a late onDrop"() {
    const array = await AtomicArray.create(world, "i32", 1 << 21);
    const indices = Uint32Array.from({ length: array.length }, (_, i) => (i * 7919) % array.length);
    const onDrop = async () => {
      await Bun.sleep(400);
      Promise.all([1, 2, 3, 4].map((value) => array.batchAdd(indices, value))).then(() => console.log("added"));
    };
    const darc = await Darc.create(await world.split(0), 1, { onDrop });
    // The drop begins while shutdown waits for this handler.
    const release = activeMessage(world, "release", async () => {
      await Bun.sleep(100);
      darc.release();
      await Bun.sleep(100);
    });
    release.send(world.pe);
    await world.flush();
    await world.shutdown();
  },

  async "is used after shutdown"() {
    const region = await Region.create(world, "u32", 1);
    const { local } = region;
    await region.store(1 - world.pe, 0, 9);
    await assert.rejects(init(), /has a world open already/);
    await Promise.all([world.shutdown(), world.shutdown()]);
    assert.equal(local[0], 9);
    assert.throws(() => region.loadSync(0, 0), /has been shut down/);
    await assert.rejects(world.barrier(), /has been shut down/);
    console.log(await (await init()).allreduce(1));
  },

  async churns() {
    const rounds = Number(process.argv[3]);
    const measure = async () => {
      // The collector scans the native stack conservatively, so leave the one that the last round ran on.
      await Bun.sleep(1);
      Bun.gc(true);
      await Bun.sleep(1);
      await world.barrier();
      await world.yield();
      const { rss, heapUsed } = process.memoryUsage();
      return { rss, heapUsed, heap: world.stats().heapBytes, descriptors: readdirSync("/proc/self/fd").length };
    };
    const churn = async (count) => {
      for (let round = 0; round < count; round++) {
        const team = await world.split(0);
        const touch = activeMessage(team, "touch", (darc, region) => void region.local.fill(darc.value, 0, 1));
        using darc = await Darc.create(round % 2 ? team : world, round);
        using region = await Region.create(round % 2 ? world : team, "f64", 8192);
        await region.store((team.pe + 1) % team.size, 4000, 1);
        await touch.call((team.pe + 1) % team.size, darc, region);
        await team.free();
      }
      return measure();
    };
    const [warm, after] = [await churn(rounds / 5), await churn(rounds)];
    console.log(JSON.stringify({ warm, after }));
  },

  async "is traced"() {
    const region = await Region.create(world, "u8", 2048);
    const ping = activeMessage(world, 'ping "</script>', () => {});
    const nap = activeMessage(world, "nap", () => Bun.sleep(200));
    await region.put(1 - world.pe, 0, new Uint8Array(2048));
    await ping.call(1 - world.pe);
    for (let index = 0; index < 5000; index++) ping.send(1 - world.pe, index);
    await world.barrier();
    // The nap begins only after PE 1 has called for it, so PE 1 waits through it however late either PE runs.
    if (world.pe === 1) await nap.call(0);
    region.release();
    // Termination detection would add messages for as long as one PE lags behind the other.
    await world.shutdown();
  },
};

await programs[process.argv[2]]();
