import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runJob, runSuite } from "./support/jobs.ts";

runSuite("elastic-resume", { pes: [3], configs: ["shm"] });
runSuite("elastic-resume", { pes: [2], configs: ["tcp"], narrow: {} });

const folder = mkdtempSync(join(tmpdir(), "phyllo-resume-"));
afterAll(() => rmSync(folder, { recursive: true }));

test("a job says from which commit it resumed, on fewer or more workers too", async () => {
  const [cwd, env] = [folder, { PHYLLO_TEST_CHECKPOINT: "run.ckpt" }];
  const run = (pes, steps) => runJob("elastic-recovery", { pes, cwd, env, args: ["never", `${steps}`] });
  const resumed = (commits) => `phyllo: resumed from commit ${commits} of the checkpoint ${join(cwd, "run.ckpt")}\n`;
  expect(await run(2, 3)).toEqual({ exitCode: 0, stdout: "2 from 0, 2 from 0; logged 3\n", stderr: "" });
  expect(await run(1, 5)).toEqual({ exitCode: 0, stdout: "4 from 3; logged 2\n", stderr: resumed(3) });
  expect(await run(2, 8)).toEqual({ exitCode: 0, stdout: "8 from 5, 3 from 5; logged 3\n", stderr: resumed(5) });
});

test("a commit that another worker has returned without is an error, and not a hang", async () => {
  const { exitCode, stderr } = await runJob("elastic-early-return", { pes: 2, timeoutMs: 15_000 });
  expect(stderr).toMatch(/the end of elastic.*commit|commit.*the end of elastic/);
  expect(exitCode).toBe(1);
});
