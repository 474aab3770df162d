import { expect, test } from "bun:test";
import fc from "fast-check";
import { Outstanding } from "../src/base/outstanding.ts";

test("a wait ends exactly when all that was begun before it has", async () => {
  const steps = fc.array(fc.tuple(fc.constantFrom("begin", "begin", "end", "end", "wait"), fc.nat()), {
    size: "medium",
  });
  const play = async (steps) => {
    const outstanding = new Outstanding();
    const [running, waits] = [[], []];
    for (const [step, pick] of steps) {
      if (step === "begin") running.push({ cohort: outstanding.begin() });
      else if (step === "wait") waits.push({ covered: [...running], promise: outstanding.wait() });
      else for (const { cohort } of running.splice(pick % running.length, 1)) outstanding.end(cohort);
      expect(outstanding.count).toBe(running.length);
      for (const { covered, promise } of waits) {
        const isPending = promise !== undefined && Bun.peek.status(promise) === "pending";
        expect(isPending).toBe(covered.some((work) => running.includes(work)));
      }
    }
  };
  await fc.assert(fc.asyncProperty(steps, play), { seed: 1, numRuns: 200 });
});
