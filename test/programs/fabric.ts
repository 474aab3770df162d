// Jobs whose surroundings are the subject. The argument picks one.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { activeMessage, init, Region } from "../../src/index.ts";

const [scenario, argument] = process.argv.slice(2);
const signalled = Promise.all(
  ["SIGINT", "SIGTERM"].map((name) => scenario === "handlers" && new Promise((resolve) => process.once(name, resolve))),
);
const world = await init();
const next = (world.pe + 1) % world.size;
const range = (count) => [...Array(count).keys()];
const say = (value) => world.pe === 0 && console.log(JSON.stringify(value));

/** This process's TCP sockets: their state, and their own address as /proc writes it. */
function sockets() {
  const descriptors = readdirSync("/proc/self/fd").map((fd) => `/proc/self/fd/${fd}`);
  const own = new Set(descriptors.filter((path) => existsSync(path)).map((path) => readlinkSync(path)));
  const rows = ["tcp", "tcp6"].flatMap((table) => readFileSync(`/proc/self/net/${table}`, "utf8").split("\n"));
  return rows
    .map((row) => row.trim().split(/\s+/))
    .filter((columns) => own.has(`socket:[${columns[9]}]`))
    .map((columns) => ({ listening: columns[3] === "0A", address: columns[1].split(":")[0] }));
}

const scenarios = {
  async describe() {
    const library = readFileSync("/proc/self/maps", "utf8").match(/\S*libfabric\.so\S*/)?.[0];
    const listening = sockets().flatMap(({ listening, address }) => (listening ? [address] : []));
    say({
      size: world.size,
      localSizes: await world.allgather(world.localSize),
      ...world.transport,
      library,
      listening,
    });
  },

  async handlers() {
    // A module with one page of memory, whose export "f" loads from the address that it is given.
    const module = "0061736d0100000001060160017f017f030201000503010001070501016600000a0901070020002802000b";
    const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(module, "hex"))).exports;
    for (const _ of range(3)) assert.throws(() => f(1 << 20), WebAssembly.RuntimeError);
    const keepAlive = setTimeout(() => assert.fail("a signal handler did not run"), 20_000);
    process.kill(process.pid, "SIGINT");
    process.kill(process.pid, "SIGTERM");
    await signalled;
    clearTimeout(keepAlive);
    say(await world.allreduce(1));
  },

  async killed() {
    say(await world.allgather(process.pid));
    await world.barrier();
    process.kill(process.pid, "SIGKILL");
  },

  async connections() {
    const count = () => sockets().filter(({ listening }) => !listening).length;
    await world.barrier();
    const before = count();
    await world.barrier();
    const answers = await activeMessage(world, "who", (from) => [from, world.pe]).callAll(world.pe);
    assert.deepEqual(
      answers,
      range(world.size).map((pe) => [world.pe, pe]),
    );
    const parts = await world.alltoall(range(world.size).map((to) => new Int32Array(1000).fill(world.pe - to)));
    assert.ok(parts.every((part, from) => part.length === 1000 && part.every((value) => value === from - world.pe)));
    say({
      size: world.size,
      before: await world.allreduce(before, "max"),
      after: await world.allreduce(count(), "min"),
    });
  },

  /** Moves checked data until the file that the argument names exists. */
  async work() {
    const [region, counter] = [await Region.create(world, "u32", 30_000), await Region.create(world, "u32", 1)];
    say(await world.allgather(process.pid));
    let rounds = 0;
    const deadline = performance.now() + 60_000;
    do {
      const source = new Uint32Array(30_000).fill(++rounds);
      await region.put(next, 0, source);
      assert.deepEqual(await region.get(next, 0, 30_000), source);
      await counter.fetchAdd(0, 0, 1);
      assert.ok(performance.now() < deadline, "nobody stopped the job");
    } while (!(await world.allreduce(Number(existsSync(argument)), "max")));
    assert.equal(await counter.load(0, 0), rounds * world.size);
  },

  /** Gives JavaScript no turn for that many milliseconds. */
  async compute() {
    say(await world.allgather(process.pid));
    await world.barrier();
    Bun.sleepSync(Number(argument));
  },

  /**
   * Two PEs take turns at `shutdown`'s four exchanges, so that PE 1 has sent its last frame, and still lacks PE 0's,
   * when it begins to compute for that many milliseconds.
   */
  async straggle() {
    await world.barrier();
    const blockSoon = (ms) => Bun.sleep(100).then(() => Bun.sleepSync(ms));
    if (world.pe === 0) {
      blockSoon(400).then(() => blockSoon(700));
    } else {
      await Bun.sleep(200);
      blockSoon(600).then(() => blockSoon(Number(argument)));
    }
  },

  async huge() {
    const length = 2 ** 31 + 2 ** 20;
    const region = await Region.create(world, "u8", length);
    if (world.pe === 0) {
      const marks = [0, 2 ** 31 - 1, 2 ** 31, length - 1];
      const bytes = new Uint8Array(length);
      for (const [index, at] of marks.entries()) bytes[at] = index + 1;
      await region.put(next, 0, bytes);
      await region.get(next, 0, region.local);
      say(marks.map((at) => region.local[at]));
    }
    await region.free();
  },
};

await scenarios[scenario]();
await world.shutdown();
