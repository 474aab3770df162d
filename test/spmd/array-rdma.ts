// Long ranges between PEs that share no memory. For libfabric, on at least 2 PEs.
import assert from "node:assert/strict";
import { AtomicArray, UnsafeArray } from "../../src/index.ts";
import { KINDS, refuses } from "../support/arrays.ts";
import { suite } from "../support/suite.ts";

const PART = 2 ** 19;
const DISTRIBUTIONS = ["block", "cyclic", { blockSize: 3 }, { blockSize: 5000 }];
/** The replies that a part of u32s needs if it travels in frames of 64 KiB. */
const FRAMES = (4 * PART) / 2 ** 16;

function iota(length: number): Uint32Array {
  const elements = new Uint32Array(length);
  for (let index = 0; index < length; index++) elements[index] = index;
  return elements;
}

/** How a transfer by PE 0 reached PE 1. An owner answers every frame, and takes no part in RDMA. */
async function wayOf(world, transfer: () => Promise<unknown>): Promise<string> {
  const { framesSent } = world.stats();
  await world.barrier();
  if (world.pe === 0) await transfer();
  await world.barrier();
  const [, frames] = await world.allgather(world.stats().framesSent - framesSent);
  return frames >= FRAMES ? "frames" : "RDMA";
}

await suite({
  "a long range goes by RDMA in every layout": async (world) => {
    const values = iota(PART * world.size);
    for (const [round, distribution] of DISTRIBUTIONS.entries()) {
      using array = await UnsafeArray.create(world, "u32", values.length + 10, { distribution });
      // Heap memory takes the way without a bounce buffer.
      const [source, target] = [0, 1].map(() => (round % 3 ? values.slice() : world.buffer("u32", values.length)));
      source.set(values);
      target.fill(0);
      assert.equal(await wayOf(world, () => array.put(7, source)), "RDMA");
      for (let at = 0; at < array.localLength; at += 997) {
        assert.equal(array.local[at], values[array.globalIndex(at) - 7] ?? 0);
      }
      assert.equal(await wayOf(world, () => array.get(7, target)), "RDMA");
      if (world.pe === 0) assert.deepEqual(target, values);
    }
  },

  "frames are used where RDMA could tear an element or outlast a lock": async (world) => {
    const values = iota(PART * world.size);
    const ways = {};
    for (const kind of ["atomic", "readOnly", "localLock", "globalLock"]) {
      using array = await KINDS[kind].fromLocal(world, "u32", values.subarray(PART * world.pe, PART * (world.pe + 1)));
      ways[kind] = [await wayOf(world, async () => assert.deepEqual(await array.get(0, array.length), values))];
      if (kind !== "readOnly") ways[kind].push(await wayOf(world, () => array.put(0, values)));
    }
    const locked = ["RDMA", "frames"];
    assert.deepEqual(ways, { atomic: ["frames", "frames"], readOnly: ["RDMA"], localLock: locked, globalLock: locked });
    using bytes = await AtomicArray.create(world, "u8", values.byteLength);
    assert.equal(await wayOf(world, () => bytes.put(0, new Uint8Array(values.buffer))), "RDMA");
  },

  "RDMA and frames do not overtake each other": async (world) => {
    using array = await UnsafeArray.create(world, "u32", PART * world.size);
    if (world.pe !== 0) return;
    const [length, last] = [2 ** 15, PART + 2 ** 15 - 1];
    // Enough frames to run out of credit, so that the last ones wait at the sender.
    const indices = iota(2 ** 18).map((at) => PART + (at % length));
    for (let round = 1; round <= 3; round++) {
      const calls = [array.put(PART, new Uint32Array(length).fill(round)), array.load(last)];
      calls.push(array.batchFetchAdd(indices, new Uint32Array(indices.length).fill(1)), array.get(PART, length));
      calls.push(array.store(last, 0));
      const [, afterPut, , afterAdds] = await Promise.all(calls);
      assert.equal(afterPut, round);
      assert.deepEqual(afterAdds, new Uint32Array(length).fill(round + indices.length / length));
    }
  },

  "a sort and a scan are right when their exchanges are RDMA": async (world) => {
    const keys = iota(PART).map((index) => Math.imul(index, 0x9e3779b9) >>> 12);
    using array = await AtomicArray.create(world, "u32", PART, { distribution: "cyclic" });
    if (world.pe === 0) await array.put(0, keys);
    await array.sort();
    await array.scan("xor");
    keys.sort();
    for (let at = 1; at < PART; at++) keys[at] ^= keys[at - 1];
    assert.deepEqual(await array.get(0, PART), keys);
  },

  "a target that goes away during RDMA gives an error, and the array stays usable": async (world) => {
    using array = await UnsafeArray.create(world, "u32", PART * world.size, { fill: 5 });
    if (world.pe !== 0) return;
    const target = new Uint32Array(PART);
    const get = array.get(PART, target);
    target.buffer.transfer();
    await refuses(() => get, "tensor", /detached or resized while a transfer/);
    assert.deepEqual(await array.get(PART, PART), new Uint32Array(PART).fill(5));
  },
});
