// For 2 PEs of one host. Waits on many ranges of a region find a write without a search, and find it without the log
// too.
import assert from "node:assert/strict";
import { Region } from "../../src/index.ts";
import { RANGE_ELEMENTS } from "../../src/memory/write-log.ts";
import { native } from "../../src/native/index.ts";
import { range } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const RANGES = 200;
/** 77 and 200 have no common factor, so this has each range once. */
const SCATTERED = range(RANGES).map((index) => (index * 77) % RANGES);

/**
 * Waits on two elements in each range. `write` gets the region and an offset. Returns the comparisons for each wait.
 */
async function meetScattered(world, dtype, write) {
  const flags = await Region.create(world, dtype, RANGES * RANGE_ELEMENTS);
  const waitAt = (skip) => range(RANGES).map((index) => flags.waitUntil(index * RANGE_ELEMENTS + skip, "==", 1));
  const [waits, unmet] = [waitAt(5), Promise.allSettled(waitAt(6))];
  const original = native.refreshElements;
  let comparisons = 0;
  native.refreshElements = (...args) => ++comparisons && original(...args);
  try {
    for (const index of SCATTERED) {
      write(flags, index * RANGE_ELEMENTS + 5);
      assert.equal(await waits[index], 1);
    }
  } finally {
    native.refreshElements = original;
  }
  await flags.free();
  assert.ok((await unmet).every(({ status }) => status === "rejected"));
  return comparisons / RANGES;
}

await suite({
  async "every kind of write leads straight to its range"(world) {
    const writes = [
      ["u32", (flags, offset) => flags.storeSync(world.pe, offset, 1)],
      ["u8", (flags, offset) => flags.putSync(world.pe, offset - 1, Uint8Array.of(0, 1))],
      ["u8", (flags, offset) => flags.putSync(world.pe, offset, Uint8Array.of(0, 1), 1)],
      ["i16", (flags, offset) => flags.fetchAddSync(world.pe, offset, 1)],
      ["f32", (flags, offset) => flags.fetchMaxSync(world.pe, offset, 1)],
      [
        "u32",
        (flags, offset) => flags.putWithSignal(world.pe, 0, Uint32Array.of(7), { region: flags, offset, add: 1 }),
      ],
    ];
    for (const [dtype, write] of writes) {
      const comparisons = await meetScattered(world, dtype, write);
      assert.ok(comparisons < RANGES / 10, `${comparisons} comparisons for each of ${write}`);
    }
  },

  async "a write to `local` is found by the search"(world) {
    assert.ok(
      (await meetScattered(world, "u8", (flags, offset) => flags.local.fill(1, offset, offset + 1))) > RANGES / 10,
    );
  },

  async "a peer's writes are all found when they overflow the log"(world) {
    const flags = await Region.create(world, "u8", RANGES * RANGE_ELEMENTS);
    const offsets = SCATTERED.flatMap((index) => range(5).map((skip) => index * RANGE_ELEMENTS + skip));
    const waits = offsets.map((offset) => flags.waitUntil(offset, "==", 1));
    await world.barrier();
    for (const offset of offsets) flags.storeSync(1 - world.pe, offset, 1);
    assert.deepEqual(await Promise.all(waits), Array(offsets.length).fill(1));
  },
});
