import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { configs, runJob } from "../support/jobs.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-recovery-"));
afterAll(() => rmSync(folder, { recursive: true }));

for (const config of configs()) {
  const run = (program, pes, ...args) => {
    const cwd = mkdtempSync(join(folder, "run-"));
    return runJob(program, { pes, config, cwd, args, env: { PHYLLO_MIN_NP: `${pes - 1}` } });
  };

  for (const when of ["before a commit", "amid a commit", "behind a commit"]) {
    test(`survivors of a loss ${when} keep their gradients, and a late worker is not rank 0, on ${config}`, async () => {
      const { exitCode, stdout } = await run("elastic-recovery", 3, when);
      expect(stdout).toMatch(/^10 from 0, 10 from 0, (7 from 3|6 from 4|5 from 5); logged 10\n$/);
      expect(exitCode).toBe(0);
    });
  }

  test(`timeoutMs does not bound the wait for the last worker to return from train, on ${config}`, async () => {
    expect(await run("elastic-ending", 2)).toEqual({ exitCode: 0, stdout: "unbroken 3\n", stderr: "" });
  });

  test(`the last commit is written though rank 0 dies after the others have returned, on ${config}`, async () => {
    expect(await run("elastic-ending", 2, "dies")).toMatchObject({ exitCode: 0, stdout: "recovered 3\n" });
  });
}
