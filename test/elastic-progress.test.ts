import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runJob } from "./support/jobs.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-progress-"));
afterAll(() => rmSync(folder, { recursive: true }));

const replay = (...args) =>
  runJob("elastic-replay", { pes: 1, args, cwd: mkdtempSync(join(folder, "run-")), env: { PHYLLO_MIN_NP: "1" } });

test.concurrent("commits that are replayed from a checkpoint are not progress", async () => {
  const { exitCode, stdout, stderr } = await replay("15");
  expect([exitCode, stdout]).toEqual([1, `from 0\n${"from 10\n".repeat(10)}`]);
  expect(stderr).toContain("reset 10 times in a row with no new commit");
});

test.concurrent("a job that gets one commit further each time outlasts 10 resets", async () => {
  const { exitCode, stdout } = await replay("18", "1");
  expect([exitCode, stdout]).toEqual([0, `from 0\n${"from 10\n".repeat(2)}${"from 20\n".repeat(10)}`]);
});
