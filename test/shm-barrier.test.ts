import { expect, test } from "bun:test";
import fc from "fast-check";
import { MOST_MEMBERS } from "../src/base/generated/shm-barrier.ts";
import { pattern, prefixes } from "./support/collective-model.ts";
import { barriersOf, codeOf } from "./support/shm-barriers.ts";

test("in any order of arriving and withdrawing, all members pass or none does", () => {
  const seen = new Set();
  const steps = fc.array(fc.record({ turns: fc.array(fc.nat(), { maxLength: 40 }), prompt: fc.boolean() }));
  const play = (size, steps) => {
    const barriers = barriersOf(size);
    for (const [index, { turns, prompt }] of steps.entries()) {
      const values = barriers.map((_, member) => Float64Array.of(member + index, 1));
      const arrived = new Set();
      const outcomes = new Map();
      const everyone = [...barriers.keys()];
      for (const turn of [...(prompt ? everyone : []), ...turns, ...everyone, ...everyone]) {
        const member = turn % size;
        if (outcomes.has(member)) continue;
        if (arrived.has(member)) outcomes.set(member, barriers[member].pass(index + 1, 0, values[member]));
        else barriers[member].arrive(0, values[member]);
        arrived.add(member);
      }
      const passed = outcomes.get(0);
      expect([...outcomes.values()]).toEqual(barriers.map(() => passed));
      if (prompt) expect(passed).toBe(true);
      const sums = [size * index + (size * (size - 1)) / 2, size];
      for (const member of everyone) expect([...values[member]]).toEqual(passed ? sums : [member + index, 1]);
      seen.add(passed);
    }
  };
  fc.assert(fc.property(fc.integer({ min: 1, max: MOST_MEMBERS }), steps, play), { seed: 1, numRuns: 200 });
  expect(seen.size).toBe(2);
});

test("members that disagree all stay behind, with their values, and pass the next step", () => {
  const barriers = barriersOf(3);
  const step = (sequence, codes) => {
    const values = barriers.map(() => Float64Array.of(2, 0));
    for (const [member, barrier] of barriers.entries()) barrier.arrive(codes[member], values[member]);
    return barriers.map((barrier, member) => [
      barrier.pass(sequence, codes[member], values[member]),
      values[member][0],
    ]);
  };
  expect(step(1, ["sum", "sum", "max"].map(codeOf))).toEqual(barriers.map(() => [false, 2]));
  expect(step(2, ["product", "product", "product"].map(codeOf))).toEqual(barriers.map(() => [true, 8]));
  expect(barriers[0].history()).toEqual([[2, codeOf("product")]]);
});

test("values are combined in the order that the manual promises", () => {
  for (let size = 1; size <= MOST_MEMBERS; size++) {
    for (const op of ["sum", "product", "min", "max", "mean"]) {
      const barriers = barriersOf(size);
      const values = barriers.map((_, member) => pattern("f64", size, member).slice(0, 2).map(Math.tan));
      const [expected] = prefixes(op, values).at(-1);
      for (const [member, barrier] of barriers.entries()) barrier.arrive(codeOf(op), values[member]);
      for (const [member, barrier] of barriers.entries()) {
        expect([barrier.pass(1, codeOf(op), values[member]), values[member][0]]).toEqual([true, expected]);
      }
    }
  }
});
