// Runs alone: it times how soon a failed job ends.
import { describe, expect, test } from "bun:test";
import { mkdtempSync, readdirSync, rmdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CLI, CONFIGS, configs, programPath, ROOT, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";
import { runBun, startBun, stateOf, until } from "./support/processes.ts";

const pidsIn = (stdout) => [...stdout.matchAll(/^pid (\d+)$/gm)].map(([, pid]) => Number(pid));
const allEnd = (pids) => until(() => !pids.some(stateOf), 2000);

const FAILURES = [
  ["throw", 1, "threw RangeError: boom"],
  ["exit 0", 1, "exited with status 0 before the job had finished"],
  ["kill", 137, "was killed by SIGKILL"],
];
/** These take the same path through each transport as one of the above. */
const VARIANTS = [
  ["timer", 1, "threw RangeError: boom"],
  ["rejection", 1, "threw RangeError: boom"],
  ["exit 3", 3, "exited with status 3"],
  ["abort", 7, "aborted the job: out of cheese = stop"],
  ["exit before init", 1, "exited with status 0 while other PEs were waiting for it in init()"],
];

/** Starts three PEs in a folder of their own, and resolves once all are waiting or spinning. */
async function stalledJob(config, how = "stall") {
  const folder = mkdtempSync(join(tmpdir(), "phyllo-"));
  const flags = Object.entries(CONFIGS[config]).map(([name, value]) => `--${name}=${value}`);
  const job = startBun([CLI, "run", "-n", "3", ...flags, programPath("launch-failure"), how], {
    cwd: folder,
    env: { TMPDIR: folder },
  });
  await until(() => job.stdout.match(/^ready$/gm)?.length === 3);
  const pids = pidsIn(job.stdout);
  const leftNothing = async () => {
    await allEnd(pids);
    expect(readdirSync("/dev/shm").filter((name) => pids.some((pid) => name.includes(`${pid}`)))).toEqual([]);
    // Fails unless it is empty.
    rmdirSync(folder);
  };
  return { job, pids, leftNothing };
}

const CONFIGS_TO_RUN = [...configs(byMatrix(["shm"], ["shm", "tcp"]))];

// The wide matrix has too many jobs to start at once while others are being timed.
byMatrix(describe.concurrent, describe).each(CONFIGS_TO_RUN)("on %s", (config) => {
  const failures = config === "shm" ? [...FAILURES, ...VARIANTS.slice(byMatrix(-2, 0))] : FAILURES;
  test.each(failures)("%s on one PE ends the job within 2 s", async (how, status, cause) => {
    const { exitCode, stdout, stderr } = await runJob("launch-failure", { pes: 3, config, args: [how] });
    const elapsed = Date.now() - Number(/failing at (\d+)/.exec(stdout)?.[1]);
    expect(stderr.trimEnd().split("\n").at(-1)).toStartWith(`phyllo: PE 1 ${cause}`);
    expect(exitCode).toBe(status);
    expect(elapsed).toBeLessThan(2000);
    await allEnd(pidsIn(stdout));
  });
});

// Being serial, it parts the timed jobs from the concurrent ones that follow.
test("PEs that have not reached init die with the launcher", async () => {
  const { job, leftNothing } = await stalledJob("shm", "stall before init");
  job.child.kill("SIGKILL");
  await leftNothing();
});

describe.concurrent.each(CONFIGS_TO_RUN)("on %s", (config) => {
  test("killing the launcher leaves no process and no file", async () => {
    const { job, pids, leftNothing } = await stalledJob(config);
    expect(pids.filter(stateOf)).toHaveLength(4);
    job.child.kill("SIGKILL");
    await leftNothing();
  });

  test("Ctrl-C reaches each PE once, and a second ends those that go on", async () => {
    const { job, leftNothing } = await stalledJob(config);
    job.child.kill("SIGINT");
    await until(() => job.stdout.match(/^interrupted$/gm)?.length === 2);
    job.child.kill("SIGINT");
    await leftNothing();
    expect(await job.ended).toBe(130);
    // The third PE is spinning, and cannot run its handler.
    expect(job.stdout.match(/^interrupted$/gm)).toHaveLength(2);
    expect(job.stderr).toBe("");
  });
});

test.concurrent("an uncaught error ends a lone PE too, unless the program handles it", async () => {
  const program = (handler) => `
    await (await import("phyllo")).init();
    ${handler}
    setTimeout(() => { throw new Error("boom") });
    await Bun.sleep(200);
    console.log("went on");`;
  expect(await runBun(["-e", program("")], { cwd: ROOT })).toMatchObject({ exitCode: 1, stdout: "" });
  const handled = await runBun(["-e", program('process.once("uncaughtException", () => {});')], { cwd: ROOT });
  expect(handled).toEqual({ exitCode: 0, stdout: "went on\n", stderr: "" });
});

test.concurrent("init names a PE that keeps it waiting, and goes on when that comes", async () => {
  const settings = { stallWarningMs: 500 };
  const { exitCode, stdout, stderr } = await runJob("late-init", { pes: 2, args: ["2000"], settings });
  expect(stderr).toBe("phyllo: PE 0 has stalled for 0.5 s: init waits for PE 1\n");
  expect({ exitCode, stdout }).toEqual({ exitCode: 0, stdout: "2\n2\n" });
});

test.concurrent("Ctrl-Z suspends every PE, and fg resumes them", async () => {
  const { job, pids, leftNothing } = await stalledJob("shm", "stall before init");
  job.child.kill("SIGTSTP");
  await until(() => [job.child.pid, ...pids].every((pid) => stateOf(pid) === "T"));
  job.child.kill("SIGCONT");
  await until(() => pids.every((pid) => stateOf(pid) !== "T"));
  job.child.kill("SIGHUP");
  expect(await job.ended).toBe(129);
  await leftNothing();
});

test.concurrent.each([
  ["finish", 0, ""],
  ["abort", 9, "phyllo: PE 0 aborted the job: too late\n"],
])("a launcher that runs late still hears a PE %s", async (how, status, stderr) => {
  const job = startBun([CLI, "run", "-n", "1", programPath("launch-unwatched"), how]);
  await until(() => job.stdout);
  const [pid] = pidsIn(job.stdout);
  job.child.kill("SIGSTOP");
  await until(() => stateOf(job.child.pid) === "T");
  process.kill(pid, "SIGUSR2");
  await until(() => !stateOf(pid));
  job.child.kill("SIGCONT");
  expect([await job.ended, job.stderr]).toEqual([status, stderr]);
});
