import { expect, test } from "bun:test";
import { configs, runJob, runSuite } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

runSuite("outstanding-work", { pes: [2] });

async function passes(config, ...args) {
  const { exitCode, stdout, stderr } = await runJob("late-operations", { config, args });
  expect({ exitCode, stdout }, stderr).toEqual({ exitCode: 0, stdout: "passed\n" });
}

for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
  test.concurrent(`an array's late frame misses the next allocation, on ${config}`, () =>
    passes(config, "an array's frame"));
  test.concurrent(`answers to calls that timed out are not kept, on ${config}`, () =>
    passes(config, "answers to calls that timed out", "1000"));
}

test.concurrent("a region's late frame misses the next allocation", () => passes("tcp", "a region's frame"));
test.concurrent("a flush waits for a put that timed out", () => passes("tcp", "a put that timed out", "1000"));
test.concurrent("an array's calls follow those that timed out", () =>
  passes("tcp", "an array's calls that timed out", "1000"));
test.concurrent("parked collectives time out", () => passes("shm", "collectives of many teams", "1000"));
test.concurrent("parked collectives fail when a member gives up", () => passes("shm", "teams that a member gives up"));
