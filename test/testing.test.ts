import { expect, test } from "bun:test";
import { programPath, runJob } from "./support/jobs.ts";
import { runBun } from "./support/processes.ts";

const everyCase = { PHYLLO_TEST_CASE: undefined };

async function outcomes(env) {
  const { exitCode, stderr } = await runBun(["test", programPath("mixed-tests")], { env: { ...everyCase, ...env } });
  const failed = [...new Set(stderr.match(/(?<=^\(fail\) mixed-suite.ts, 2 PEs > ).*?(?= \[|$)/gm))];
  return { exitCode, stderr, failed, passed: Number(/(\d+) pass$/m.exec(stderr)?.[1]) };
}

test.concurrent("each case gets its own result, and those after a failure or a hang still run", async () => {
  const result = await outcomes({});
  expect(result).toMatchObject({ exitCode: 1, failed: ["fails on one PE", "hangs"], passed: 2 });
  expect(result.stderr).toContain("only PE 0 agrees");
  expect(result.stderr).toContain("still in case 3 - hangs after 2000 ms");
});

test.concurrent("a job that cannot start fails every case", async () => {
  const result = await outcomes({ PHYLLO_TRANSPORT: "pigeon" });
  expect([result.passed, result.failed.length]).toEqual([0, 4]);
});

test.concurrent("a suite on its own reports by its exit status", async () => {
  const run = (pattern) => runJob("mixed-suite", { env: { PHYLLO_TEST_CASE: pattern } });
  expect(await run("passes")).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("\nok 2 - passes last\n") });
  expect(await run("fails")).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("\nnot ok 1 - fails") });
  expect(await run("no such case")).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("no case to run") });
});

test("runJob kills a job that runs out of time", async () => {
  const job = runJob("launch-failure", { args: ["stall before init"], timeoutMs: 100 });
  await expect(job).rejects.toThrow("ran out of time");
});

test.each([
  [{ np: 3 }, "runJob has no option 'np'"],
  [{ timeout: 5 }, "Did you mean timeoutMs?"],
  [{ timeoutMs: -1 }, "timeoutMs must be a time above 0"],
  [{ settings: { pes: 3 } }, "pes goes beside settings"],
])("runJob refuses %j", (options, message) => expect(runJob("launch-hello", options)).rejects.toThrow(message));

test("a time limit may be Infinity", async () => {
  expect(await runJob("launch-hello", { timeoutMs: Infinity })).toMatchObject({ exitCode: 0 });
});
