import { expect, test } from "bun:test";
import { countOn, disagreements } from "../../bench/scaling/check.ts";

test.each([2, 3, 8, 16])(
  "%d PEs send what the cost model of docs/scaling.md says",
  async (pes) => {
    expect(disagreements(pes, await countOn(pes))).toEqual([]);
  },
  120_000,
);
