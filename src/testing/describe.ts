import { basename } from "node:path";
import { DistributedError } from "../base/errors.ts";
import { checkOptions } from "../base/options.ts";
import { JOB_OPTIONS, type JobOptions, pathOf, runToEnd } from "./job.ts";
import { timeLimit } from "./time-limit.ts";

/** How `describeSuite` runs a suite. */
export interface DescribeOptions extends Omit<JobOptions, "pes"> {
  /** One job runs for each of these sizes. The default is 2 alone. */
  pes?: number | readonly number[];
  /** What the tests are listed under. The default is the program's file name. */
  name?: string;
  /** For each job, with all its cases. The default is 5 minutes. */
  timeoutMs?: number;
}

const listings = new Map<string, string[]>();

/** Asks the program for the names of its cases, which `bun test` needs before any test runs. */
function listCases(program: string, { args = [], env, cwd }: DescribeOptions): string[] {
  const key = JSON.stringify([program, args, env, cwd]);
  const known = listings.get(key);
  if (known) return known;
  const { success, stdout, stderr } = Bun.spawnSync([process.execPath, program, ...args], {
    cwd,
    env: { ...process.env, ...env, PHYLLO_TEST_LIST: "1" },
    timeout: 60_000,
  });
  const line = stdout
    .toString()
    .match(/^\[.*\]$/gm)
    ?.at(-1);
  if (!success || !line) throw new DistributedError("configuration", `${program} did not reach suite().\n${stderr}`);
  listings.set(key, JSON.parse(line));
  return JSON.parse(line);
}

/** Runs the cases from index `first` in one job. For each case that ran, `results` gets its failure, or null. */
async function runFrom(program: string, options: JobOptions, first: number, count: number, results: (string | null)[]) {
  const env = { ...options.env, PHYLLO_TEST_FIRST: String(first) };
  const { exitCode, stdout, stderr, late } = await runToEnd(program, { ...options, env });
  const passed = stdout.match(/^(\[\d+\] )?ok \d+ - /gm)?.length ?? 0;
  for (let index = first; index < first + passed; index++) results[index] = null;
  if (exitCode === 0 && first + passed === count) return;

  const printed = stdout.replace(/^(\[\d+\] )?(ok \d+ - .*|1\.\.\d+|)\n/gm, "");
  const failure = `The job ${late ? "ran out of time" : `ended with status ${exitCode}`}.\n${printed}${stderr}`;
  // A failure at shutdown counts against the last case, and one in `init` against all.
  const failed = Math.min(first + passed, count - 1);
  const began = /^(\[\d+\] )?1\.\.\d+$/m.test(stdout);
  for (let index = failed; index < (began ? failed + 1 : count); index++) results[index] = failure;
}

/**
 * Gives `bun test` a test for each case of a program that calls `suite`, at each size of job. The cases share a job;
 * after a failure, the rest go on in a new one. Not collective: call it from a test file.
 */
export function describeSuite(program: string | URL, options: DescribeOptions = {}): void {
  const { describe, test } = require("bun:test") as typeof import("bun:test");
  const path = pathOf(program);
  const { name = basename(path) } = checkOptions("describeSuite", options, [...JOB_OPTIONS, "name"]);
  const timeoutMs = timeLimit(options.timeoutMs ?? 300_000);
  const names = listCases(path, options);
  for (const pes of [options.pes ?? 2].flat()) {
    const results: (string | null)[] = [];
    const check = async (index: number): Promise<void> => {
      if (results[index] === undefined) {
        await runFrom(path, { ...options, pes, timeoutMs }, index, names.length, results);
      }
      if (results[index] !== null) throw new Error(results[index]);
    };
    describe(options.launcher ? name : `${name}, ${pes} PE${pes === 1 ? "" : "s"}`, () => {
      for (const [index, title] of names.entries()) test(title, () => check(index), timeLimit(timeoutMs + 10_000));
    });
  }
}
