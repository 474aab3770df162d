import { describe, expect, test } from "bun:test";
import { configs, runJob, runSuite } from "../support/jobs.ts";

runSuite("limits", { pes: [2] });

const MIB = 2 ** 20;

describe.each(configs())("on %s", (config) => {
  test("10,000 rounds of regions, teams and Darcs leave memory and descriptors flat", async () => {
    const { exitCode, stdout, stderr } = await runJob("runtime", { config, args: ["churns", "10000"] });
    expect(exitCode, stderr).toBe(0);
    for (const line of stdout.trim().split("\n")) {
      const { warm, after } = JSON.parse(line);
      expect([after.heap, after.descriptors]).toEqual([0, warm.descriptors]);
      // A leak of 200 bytes a round would show in the first, and of one page a round in the second.
      expect(after.heapUsed - warm.heapUsed).toBeLessThan(2 * MIB);
      expect(after.rss - warm.rss).toBeLessThan(30 * MIB);
    }
  });

  test("views that the engine collects by itself are finalized safely", async () => {
    const { exitCode, stderr } = await runJob("collected-views", { config });
    expect(exitCode, stderr).toBe(0);
  });
});
