// A suite that is meant to fail, for the tests of phyllo/testing.
import assert from "node:assert/strict";
import { suite } from "phyllo/testing";

await suite(
  {
    "passes first": (world) => process.stdout.write(`no newline from ${world.pe}`),
    "fails on one PE": (world) => assert.equal(world.pe, 0, "only PE 0 agrees"),
    hangs: (world) => world.pe === 1 && new Promise(() => {}),
    "passes last": async (world) => assert.equal(await world.allreduce(1), world.size),
  },
  { timeoutMs: 2000 },
);
