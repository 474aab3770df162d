// Operations that outlive their call, or their memory. The argument picks a scenario, for two PEs.
import assert from "node:assert/strict";
import { CollectiveQueue } from "../../src/collectives/queue.ts";
import { VIEW } from "../../src/containers/array/readable.ts";
import { DistributedError, init, LocalLockArray, Region, UnsafeArray } from "../../src/index.ts";
import { RegionHandle } from "../../src/memory/region-handle.ts";
import { native } from "../../src/native/index.ts";
import { contextOf } from "../../src/runtime/team-context.ts";
import { stateOf, until } from "../support/processes.ts";
import { failure, range, spinUntil } from "../support/spmd.ts";

const world = await init({ timeoutMs: Number(process.argv[3] ?? 30_000) });
const flags = await Region.create(world, "u32", 1);
/** These wait in no call, which could time out too. */
const signal = (pe) => flags.storeSync(pe, 0, 1);
const signalled = () => until(() => flags.local[0] === 1);

/** Frees PE 1's part alone, as if PE 0's frames had been overtaken by a `free`, and allocates in its place. */
async function reachSuccessor(window, release, operations) {
  let successor = 0;
  if (world.pe === 1) {
    const offsetOf = (id) => Buffer.from(native.windowDescribe(id, false)).readBigUInt64LE(0);
    const offset = offsetOf(window.id);
    release();
    successor = native.windowCreate(32);
    assert.equal(offsetOf(successor), offset);
  }
  await world.barrier();
  for (const operation of world.pe === 0 ? operations : []) {
    await assert.rejects(operation(), failure("runtime", /reached PE 1 after its memory there was freed/));
  }
  await world.barrier();
  if (successor) assert.deepEqual(new Uint32Array(native.windowLocal(successor, 0, 32)), new Uint32Array(8));
}

/** Enough for their collectives to be parked. */
async function manyTeams() {
  const teams = [];
  while (teams.length < 20) teams.push(await world.split(0));
  return teams;
}

const scenarios = {
  async "a region's frame"() {
    const region = await Region.create(world, "u32", 8);
    const { window } = RegionHandle.objectOf(region).resource;
    const [values, strides] = [Uint32Array.of(7, 7), { count: 2, stride: 2 }];
    await reachSuccessor(window, () => window.free(), [
      () => region.putStrided(1, 0, values, strides),
      () => region.getStrided(1, 0, values, strides),
    ]);
  },

  async "an array's frame"() {
    const array = await LocalLockArray.create(world, "u32", 16);
    const { id, storage } = array[VIEW].core;
    const release = () => {
      native.arrayFree(id);
      storage.window.free();
    };
    await reachSuccessor(storage.window, release, [() => array.fetchAdd(9, 7), () => array.get(8, 8)]);
  },

  async "answers to calls that timed out"() {
    const array = await LocalLockArray.create(world, "u32", 200_000);
    if (world.pe === 1) {
      await array.write(() => {
        signal(0);
        spinUntil(() => flags.loadSync(1, 0) === 1);
      });
      return until(() => flags.local[0] === 2);
    }
    await signalled();
    // The first two wait for the lock as frames, and the third asks for it.
    const calls = [array.get(100_000, 10), array.get(100_010, 10), array.get(100_000, 100_000)];
    for (const { reason } of await Promise.allSettled(calls)) failure("communication", /timed out/)(reason);
    signal(1);
    await array.load(100_000);
    assert.equal(native.mailboxEntries(), 0);
    flags.storeSync(1, 0, 2);
  },

  async "a put that timed out"() {
    const region = await Region.create(world, "u8", 1000);
    const [, pid] = await world.allgather(process.pid);
    if (world.pe === 1) return signalled();
    process.kill(pid, "SIGSTOP");
    let flushed = Promise.resolve();
    try {
      await until(() => stateOf(pid) === "T");
      await assert.rejects(region.put(1, 0, new Uint8Array(1000).fill(7)), /timed out/);
      flushed = world.flush();
      assert.equal(await Promise.race([flushed, Bun.sleep(30).then(() => "pending")]), "pending");
    } finally {
      process.kill(pid, "SIGCONT");
    }
    await flushed;
    assert.equal(await region.load(1, 999), 7);
    signal(1);
  },

  async "an array's calls that timed out"() {
    const length = 2 ** 15;
    const [first, second] = [
      await UnsafeArray.create(world, "u32", 2 * length),
      await UnsafeArray.create(world, "u32", 2 * length),
    ];
    const [, pid] = await world.allgather(process.pid);
    if (world.pe === 1) return signalled();
    const indices = Uint32Array.from({ length: 16 * length }, (_, at) => length + (at % length));
    const filled = (value) => new Uint32Array(length).fill(value);
    let later = Promise.resolve([]);
    process.kill(pid, "SIGSTOP");
    try {
      await until(() => stateOf(pid) === "T");
      // One leaves RDMA in flight, and the other requests. Each is followed by a call that goes the other way.
      const calls = [first.put(length, filled(1)), second.batchStore(indices, 1)];
      for (const { reason } of await Promise.allSettled(calls)) failure("communication", /timed out/)(reason);
      later = Promise.all([first.store(2 * length - 1, 2), second.put(length, filled(2))]);
    } finally {
      process.kill(pid, "SIGCONT");
    }
    await later;
    assert.deepEqual(await first.get(2 * length - 2, 2), Uint32Array.of(1, 2));
    assert.equal(await second.sum(), 2 * length);
    signal(1);
  },

  async "teams that a member gives up"() {
    const teams = await manyTeams();
    const outcomes = Promise.allSettled(world.pe === 0 ? teams.map((team) => team.allreduce(1)) : []);
    for (const _ of range(5)) await world.yield();
    await world.barrier();
    const reason = new DistributedError("communication", "it broke");
    if (world.pe === 1) for (const team of teams) CollectiveQueue.of(contextOf(team)).stepper.abandon(reason);
    for (const { reason } of await outcomes) failure("communication", /^PE 1 gave up .*: it broke/)(reason);
  },

  async "collectives of many teams"() {
    const teams = await manyTeams();
    if (world.pe === 1) return signalled();
    const outcomes = await Promise.allSettled(teams.map((team) => team.allreduce(1)));
    for (const { reason } of outcomes) failure("communication", /timed out.*waits for PE 1/s)(reason);
    signal(1);
  },
};

await scenarios[process.argv[2]]();
await world.barrier();
if (world.pe === 0) console.log("passed");
