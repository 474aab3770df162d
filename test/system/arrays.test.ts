import { describe, expect, test } from "bun:test";
import { configs, runJob, runSuite } from "../support/jobs.ts";

runSuite("array-huge", { pes: [2] });
runSuite("array-model", { pes: [3], configs: ["fabric-shm"] });
runSuite("array-rdma", { pes: [3], configs: ["fabric-shm"] });
runSuite("array-locks", { pes: [1, 2, 8] });
runSuite("array-algorithms", { pes: [1, 2, 5] });

describe.each(configs())("on %s", (config) => {
  test.each([1, 2, 5])("the bale examples check their results on %d PEs", async (pes) => {
    for (const name of ["histogram", "index-gather", "random-permutation"]) {
      const { exitCode, stderr } = await runJob(`examples/${name}.ts`, { config, pes });
      expect(exitCode, stderr).toBe(0);
    }
  });
});
