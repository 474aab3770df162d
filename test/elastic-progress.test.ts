import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { resolveLimits } from "../src/launcher/limits.ts";
import { decideAtTimeout, newJob, withoutEvicted } from "../src/launcher/membership.ts";
import { runJob } from "./support/jobs.ts";
import { WIDE } from "./support/matrix.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-progress-"));
afterAll(() => rmSync(folder, { recursive: true }));

const replay = (...args) =>
  runJob("elastic-replay", { pes: 1, args, cwd: mkdtempSync(join(folder, "run-")), env: { PHYLLO_MIN_NP: "1" } });

test.concurrent("commits that are replayed from a checkpoint are not progress", async () => {
  const { exitCode, stdout, stderr } = await replay("15");
  expect([exitCode, stdout]).toEqual([1, `from 0\n${"from 10\n".repeat(10)}`]);
  expect(stderr).toContain("reset 10 times in a row with no new commit");
});

if (WIDE) {
  test.concurrent("a job that gets one commit further each time outlasts 10 resets", async () => {
    const { exitCode, stdout } = await replay("18", "1");
    expect([exitCode, stdout]).toEqual([0, `from 0\n${"from 10\n".repeat(2)}${"from 20\n".repeat(10)}`]);
  });
}

test.concurrent("a job id alone makes a job elastic", async () => {
  const cwd = mkdtempSync(join(folder, "run-"));
  const { exitCode, stdout } = await runJob("elastic-replay", {
    pes: 1,
    args: ["29", "1"],
    cwd,
    env: { PHYLLO_JOB_ID: "a" },
  });
  expect([exitCode, stdout]).toEqual([0, "from 0\nfrom 20\n"]);
});

test("a host whose wait runs out just after another's goes on without the evicted worker", () => {
  const record = (name, phase) => [
    name,
    { name, phase, generation: 1, training: true, highestCommit: 0, contributions: [] },
  ];
  const workers = new Map([record("late/0", "working"), record("ready/0", "waiting")]);
  const job = { ...newJob(1), members: [...workers.keys(), "lost/0"], training: true };
  const first = decideAtTimeout({ job, workers }, resolveLimits({}));
  expect(first).toEqual({ ...job, evicted: ["late/0"] });
  const second = decideAtTimeout(withoutEvicted({ job: first, workers }), resolveLimits({}));
  expect([second.members, second.outcome]).toEqual([["ready/0"], undefined]);
});
