// Many waits or collectives at once: they give the right results, and the work for each does not grow with their number.
import assert from "node:assert/strict";
import { OneSidedRegion, Region } from "../../src/index.ts";
import { native } from "../../src/native/index.ts";
import { failure, range } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

/** How often a function of the addon is called while `body` runs. */
async function callsOf(name, body) {
  const original = native[name];
  let calls = 0;
  native[name] = (...args) => {
    calls++;
    return original(...args);
  };
  await body().finally(() => Object.assign(native, { [name]: original }));
  return calls;
}

const TESTS = {
  "==": (a, b) => a === b,
  "!=": (a, b) => a !== b,
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

await suite({
  async "random waits settle at the first value that meets them, and no sooner"(world) {
    let seed = 1;
    const random = (below) => {
      seed = (seed * 48271) % 0x7fffffff;
      return seed % below;
    };
    for (const dtype of ["i8", "u16", "f32", "i64"]) {
      const region = await Region.create(world, dtype, 5000);
      const draw = () => (dtype === "i64" ? BigInt(random(40)) : dtype === "f32" && !random(12) ? NaN : random(40));
      const waits = [];
      for (let step = 0; step < 400; step++) {
        const offset = [0, 1, 2047, 4999][random(4)];
        const [test, operand] = [Object.keys(TESTS)[random(6)], draw()];
        if (random(5) === 0) region.local[offset] = operand;
        else {
          const wait = { offset, test, operand };
          const note = (outcome) => Object.assign(wait, { outcome });
          waits.push(Object.assign(wait, { settled: region.waitUntil(offset, test, operand).then(note, note) }));
        }
        const value = region.local[offset];
        for (const wait of waits.filter((wait) => wait.offset === offset && !wait.met)) {
          wait.met = TESTS[wait.test](value, wait.operand);
          if (wait.met) await wait.settled;
          assert.equal(wait.outcome, wait.met ? value : undefined);
        }
      }
      await region.free();
      for (const wait of waits.filter(({ met }) => !met)) failure("runtime", /freed/)((await wait.settled).outcome);
    }
  },

  async "a pass looks at a few of many waits"(world) {
    const count = 600;
    const flags = range(count).map(() => OneSidedRegion.create(world, "u32", 2));
    const waits = flags.map((flag) => Promise.all([0, 1].map((offset) => flag.waitUntil(offset, "==", 1))));
    const looks = await callsOf("refreshElements", async () => {
      for (const [index, flag] of flags.entries()) {
        flag.local.fill(1);
        await waits[index];
      }
    });
    assert.ok(looks >= count && looks < 30 * count, `${looks} looks`);
    for (const flag of flags) flag.release();
  },

  async "a sleeping PE notices a write to any of many regions"(world) {
    const flags = [];
    while (flags.length < 30) flags.push(await Region.create(world, "u32", 3));
    const waits = flags.map((flag) => [0, 2].map((offset) => flag.waitUntil(offset, ">", 0)));
    for (const index of [15, 7, 22]) {
      if (world.pe === 0) await Bun.sleep(5).then(() => flags[index].store(1, 2, index));
      const value = await waits[index][1];
      if (world.pe === 1) await flags[index].store(0, 2, value);
    }
    const outcomes = Promise.allSettled(waits.flat());
    for (const flag of flags) await flag.free();
    assert.deepEqual(
      (await outcomes).flatMap(({ value }) => value ?? []),
      [7, 15, 22],
    );
  },

  async "collectives that wait for a member are not stepped meanwhile"(world) {
    const teams = [];
    while (teams.length < 120) teams.push(await world.split(0));
    const sum = (index) =>
      index % 2
        ? teams[index].allreduce(index)
        : teams[index].allreduce(new Int32Array(99).fill(index)).then(([x]) => x);
    const early = world.pe === 0 ? range(teams.length).map(sum) : [];
    const turns = async () => {
      for (const _ of range(10)) await world.yield();
    };
    await turns();
    assert.equal(await callsOf("step", turns), 0);
    for (const index of range(teams.length).reverse()) {
      await world.barrier();
      assert.equal(await (early[index] ?? sum(index)), index * world.size);
    }
    for (const team of teams) await team.free();
  },
});
