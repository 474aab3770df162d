// For 3 PEs. Senders await `flush` whenever `send` says so, and the cases count what piles up in the receivers.
import assert from "node:assert/strict";
import { activeMessage, Region } from "../../src/index.ts";
import { next, range, spinUntil } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const MIB = 2 ** 20;
const block = new Uint8Array(MIB / 2);
/** Twice what a PE runs at once, and half of what the cases send. */
const MOST_BLOCKS = 96;
const BLOCKS = 2 * MOST_BLOCKS;

async function pour(team, count, send) {
  for (let index = 0; index < count; index++) if (!send(index)) await team.flush();
}

/** How many sends of a name run at once during its trial, which holds back the others for up to a second. */
const TRIAL_SENDS = 32;

/** Resolves once a count has passed `floor` and stopped rising. */
async function standstill(count, floor = TRIAL_SENDS) {
  for (let before = -1; count() <= floor || count() > before; await Bun.sleep(60)) before = count();
}

await suite({
  async "slow handlers hold their sender back, whatever the messages' size"(world) {
    const kinds = [
      [BLOCKS, MOST_BLOCKS, (index) => [index, block]],
      [150_000, 50_000, (index) => [index]],
      [150_000, 50_000, (index) => [{ index }]],
    ];
    for (const [kind, [count, most, argumentsOf]] of kinds.entries()) {
      const disk = Promise.withResolvers();
      let started = 0;
      const save = activeMessage(world, `save ${kind}`, (first) => {
        assert.equal(first.index ?? first, started++);
        return disk.promise;
      });
      if (world.pe === 1) await pour(world, count, (index) => save.send(0, ...argumentsOf(index)));
      if (world.pe === 0) {
        await standstill(() => started);
        assert.ok(started < most, `${started} handlers ran at once`);
        disk.resolve();
      }
      await world.barrier();
      assert.equal(started, world.pe === 0 ? count : 0);
    }
  },

  async "a relay passes the pressure on, even one that sends more than it gets"(world) {
    for (const [kind, argument] of [block, 0].entries()) {
      using go = await Region.create(world, "u8", 1);
      let [relayed, got] = [0, 0];
      const sink = activeMessage(world, `sink ${kind}`, () => void got++);
      const relay = activeMessage(world, `relay ${kind}`, async () => {
        relayed++;
        if (!sink.send(0, block)) await world.flush();
      });
      if (world.pe === 0) spinUntil(() => Bun.sleepSync(1) ?? go.loadSync(0, 0) === 1);
      if (world.pe === 2) await pour(world, BLOCKS, () => relay.send(1, argument));
      if (world.pe === 1) {
        // A block in and a block out fill the throttle before the trial is full.
        await standstill(() => relayed, argument === block ? 0 : TRIAL_SENDS);
        assert.ok(relayed < MOST_BLOCKS, `${relayed} blocks piled up`);
        await go.store(0, 0, 1);
      }
      await world.barrier();
      assert.equal(got, world.pe === 0 ? BLOCKS : 0);
    }
  },

  async "small messages whose handlers await a read, and then send a block, stay in bounded memory"(world) {
    const count = 1200;
    // In the second kind three reads of four hit a cache and send nothing, so the first to settle teach nothing.
    for (const [kind, stride] of [1, 4].entries()) {
      let [got, blocks, mostBlocks, mostBytes] = [0, 0, 0, 0];
      const sink = activeMessage(world, `take ${kind}`, () => void got++);
      const fetch = activeMessage(world, `fetch ${kind}`, async (index) => {
        if (index % stride !== 0) return;
        await Bun.sleep(5);
        mostBlocks = Math.max(mostBlocks, ++blocks);
        if (!sink.send(0, new Uint8Array(MIB).fill(1))) await world.flush();
        mostBytes = Math.max(mostBytes, process.memoryUsage.rss());
        blocks--;
      });
      await world.barrier();
      const before = process.memoryUsage.rss();
      if (world.pe === 2) await pour(world, count, (index) => fetch.send(1, index));
      await world.barrier();
      assert.equal(got, world.pe === 0 ? count / stride : 0);
      assert.ok(mostBlocks < 64, `${mostBlocks} blocks piled up`);
      assert.ok(mostBytes - before < 190 * MIB, `memory rose by ${(mostBytes - before) / MIB} MiB`);
    }
  },

  async "a name that has stopped sending blocks runs many handlers at once again"(world) {
    let [running, most] = [0, 0];
    const sink = activeMessage(world, "sink of one block", () => {});
    const work = activeMessage(world, "mostly small", async (index) => {
      most = Math.max(most, ++running);
      await Bun.sleep(index < 2000 ? 1 : 100);
      if (index === 0) sink.send(2, block);
      running--;
    });
    if (world.pe === 1) await pour(world, 4000, (index) => work.send(0, index));
    await world.barrier();
    if (world.pe === 0) assert.ok(most > 1000, `only ${most} handlers ran at once`);
  },

  async "a cycle of relays finishes"(world) {
    let visits = 0;
    const hop = activeMessage(world, "hop", async (left, data) => {
      visits++;
      if (left > 0 && !hop.send(next(world), left - 1, data)) await world.flush();
    });
    // Not waiting fills every PE's throttle at once.
    for (const _ of range(60)) hop.send(next(world), 2, block);
    await world.barrier();
    assert.equal(visits, 180);
  },

  async "waitAll covers sends that are held back"(world) {
    using settled = await Region.create(world, "u32", 1);
    const work = activeMessage(world, "work", () => Bun.sleep(20).then(() => settled.fetchAddSync(world.pe, 0, 1)));
    if (world.pe !== 1) return;
    for (const _ of range(MOST_BLOCKS)) work.send(0, block);
    for (const index of range(100)) work.send(0, index);
    await world.waitAll();
    assert.equal(await settled.load(0, 0), MOST_BLOCKS + 100);
  },

  async "many waits for many slow handlers each end when their own earlier messages have"(world) {
    // Were each wait attached to each earlier message, that would take 200 million entries.
    const count = 20_000;
    const gates = [Promise.withResolvers(), Promise.withResolvers()];
    const slow = activeMessage(world, "slow", (index) => gates[Number(index >= count / 2)].promise);
    const open = activeMessage(world, "open", (gate) => gates[gate].resolve());
    await world.barrier();
    const before = process.memoryUsage.rss();
    if (world.pe === 1) {
      let ended = 0;
      const waits = range(count).map((index) => {
        slow.send(0, index);
        return world.waitAll().then(() => ended++);
      });
      await open.call(0, 0);
      await waits[count / 2 - 1];
      await world.flush();
      assert.equal(ended, count / 2);
      await Promise.all([open.call(0, 1), ...waits]);
    }
    await world.barrier();
    assert.ok(process.memoryUsage.rss() - before < 200 * MIB);
  },

  async "send goes on refusing while flushes are unanswered, on whichever team"(world) {
    const other = await world.split(0);
    for (const flushed of [world, other]) {
      using go = await Region.create(world, "u8", 1);
      const sink = activeMessage(world, `sink for ${flushed.name}`, () => {});
      if (world.pe === 0) spinUntil(() => Bun.sleepSync(1) ?? go.loadSync(0, 0) === 1);
      if (world.pe === 1) {
        const flushes = range(20).map(() => {
          sink.send(0, block);
          return flushed.flush();
        });
        assert.equal(sink.send(0, 1), false);
        await go.store(0, 0, 1);
        await Promise.all([...flushes, world.flush()]);
        assert.equal(sink.send(0, 1), true);
      }
      await world.barrier();
    }
  },
});
