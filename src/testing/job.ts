import { resolve } from "node:path";
import { DistributedError } from "../base/errors.ts";
import { checkOptions } from "../base/options.ts";
import { PACKAGE_ROOT } from "../base/package.ts";
import { type InitOptions, resolveSettings } from "../base/settings.ts";
import { SETTING_ENTRIES, textOf, variableOf } from "../base/settings-table.ts";
import { timeLimit } from "./time-limit.ts";

/** How to run a job in a test. */
export interface JobOptions {
  /** How many PEs. The default is 2. */
  pes?: number;
  /** The program's arguments. */
  args?: readonly string[];
  /** Given as flags would be, so they override the program's own. */
  settings?: Omit<InitOptions, "pes">;
  /** Added to this process's variables. Undefined removes one. */
  env?: Record<string, string | undefined>;
  /** PE 0's standard input. */
  stdin?: string | Uint8Array;
  /** The job's working directory. */
  cwd?: string;
  /** The job is killed after this long, and `runJob` rejects. The default is 60 s. */
  timeoutMs?: number;
  /** The command that goes before `bun PROGRAM`, such as `["mpiexec", "-n", "4"]`. It takes the place of `pes`. */
  launcher?: readonly string[];
}

/** How a job ended. */
export interface JobResult {
  /** As a shell would give it: 128 and the signal's number if a signal ended it. */
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

const CLI = `${PACKAGE_ROOT}/entry/phyllo.js`;
/** A launcher that has been asked to stop gets this long to stop its PEs. */
const KILL_AFTER_MS = 3000;

export const JOB_OPTIONS = ["pes", "args", "settings", "env", "stdin", "cwd", "timeoutMs", "launcher"] as const;

function variablesFor(settings: InitOptions): Record<string, string> {
  const checked = resolveSettings(settings, {});
  if (settings.pes !== undefined) throw new DistributedError("configuration", "pes goes beside settings, not in them");
  const given = SETTING_ENTRIES.filter(([name]) => settings[name as keyof InitOptions] !== undefined);
  return Object.fromEntries(given.map(([name, setting]) => [variableOf(setting), textOf(setting, checked[name])]));
}

export const pathOf = (program: string | URL): string =>
  program instanceof URL ? Bun.fileURLToPath(program) : resolve(program);

/** As `runJob`, but a job that ran out of time resolves too. */
export async function runToEnd(program: string | URL, options: JobOptions): Promise<JobResult & { late: boolean }> {
  const { pes = 2, args = [], settings = {}, stdin, launcher } = options;
  const timeoutMs = timeLimit(options.timeoutMs ?? 60_000);
  const start = launcher ? [...launcher, process.execPath] : [process.execPath, CLI, "run", "-n", String(pes)];
  const child = Bun.spawn([...start, pathOf(program), ...args], {
    cwd: options.cwd,
    env: { ...process.env, ...variablesFor(settings), ...options.env },
    stdio: [stdin === undefined ? "ignore" : Buffer.from(stdin), "pipe", "pipe"],
  });
  let late = false;
  let timer = setTimeout(() => {
    late = true;
    child.kill();
    timer = setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS);
  }, timeoutMs);
  const [exitCode, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  clearTimeout(timer);
  return { exitCode, stdout, stderr, late };
}

/** Runs a program as a job, and resolves when the job has ended, well or not. Not collective: call it from a test. */
export async function runJob(program: string | URL, options: JobOptions = {}): Promise<JobResult> {
  const { late, ...result } = await runToEnd(program, checkOptions("runJob", options, JOB_OPTIONS));
  if (!late) return result;
  const output = `${result.stdout}${result.stderr}`;
  throw new DistributedError("communication", `${pathOf(program)} ran out of time and was killed.\n${output}`);
}
