import { afterAll, expect } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { runJob } from "../../support/jobs.ts";

/** Where scripts/setup-system unpacks its components. */
export const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "phyllo");

/** Between them, these use regions, atomics, signals, messages, arrays, collectives and teams. */
export const TOUR = ["fabric", "tour"];
/** For where a job is quick enough. */
export const BROAD = [...TOUR, "regions", "messages", "teams", "collectives", "array-operations"];

/** Call it at the top of a test file; the folder goes when the file ends. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "phyllo-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Runs a scenario of test/programs/fabric.ts, which must succeed, and gives what it reports. */
export async function report(scenario: string, options: Parameters<typeof runJob>[1]) {
  const { exitCode, stdout, stderr } = await runJob("fabric", { args: [scenario], ...options });
  expect(exitCode, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Checks the output of `count` suites that ran by some other way than `runSuite`. */
export function expectSuitesPassed(output: string, count: number): void {
  const plans = [...output.matchAll(/^1\.\.(\d+)/gm)].map((match) => Number(match[1]));
  expect(plans, output).toHaveLength(count);
  expect(output.match(/^ok \d+ - /gm) ?? [], output).toHaveLength(plans.reduce((a, b) => a + b));
}
