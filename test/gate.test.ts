import { expect, test } from "bun:test";
import fc from "fast-check";
import { GATE_BYTES, Gate, MOST_MEMBERS } from "../src/collectives/gate.ts";
import { OP_SHIFT, REDUCE_OPS } from "../src/collectives/signature.ts";

const codeOf = (op) => REDUCE_OPS.indexOf(op) << OP_SHIFT;

function gatesOf(size) {
  const buffer = new ArrayBuffer(GATE_BYTES);
  return Array.from({ length: size }, (_, member) => new Gate(buffer, 0, member, size));
}

test("in any order of arriving and giving up, all members pass or none does", () => {
  const seen = new Set();
  const steps = fc.array(fc.record({ turns: fc.array(fc.nat(), { maxLength: 40 }), prompt: fc.boolean() }));
  const play = (size, steps) => {
    const gates = gatesOf(size);
    for (const [index, { turns, prompt }] of steps.entries()) {
      const values = gates.map((_, member) => Float64Array.of(member + index, 1));
      const arrived = new Set();
      const outcomes = new Map();
      const everyone = [...gates.keys()];
      for (const turn of [...(prompt ? everyone : []), ...turns, ...everyone, ...everyone]) {
        const member = turn % size;
        if (outcomes.has(member)) continue;
        if (arrived.has(member)) outcomes.set(member, gates[member].pass(index + 1, 0, values[member]));
        else gates[member].arrive(0, values[member]);
        arrived.add(member);
      }
      const passed = outcomes.get(0);
      expect([...outcomes.values()]).toEqual(gates.map(() => passed));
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
  const gates = gatesOf(3);
  const step = (sequence, codes) => {
    const values = gates.map(() => Float64Array.of(2, 0));
    for (const [member, gate] of gates.entries()) gate.arrive(codes[member], values[member]);
    return gates.map((gate, member) => [gate.pass(sequence, codes[member], values[member]), values[member][0]]);
  };
  expect(step(1, ["sum", "sum", "max"].map(codeOf))).toEqual(gates.map(() => [false, 2]));
  expect(step(2, ["product", "product", "product"].map(codeOf))).toEqual(gates.map(() => [true, 8]));
  expect(gates[0].history()).toEqual([[2, codeOf("product")]]);
});
