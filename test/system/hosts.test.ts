// Three hosts with two PEs each, and their faults.
import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { Hosts } from "../support/hosts.ts";
import { programPath, runJob } from "../support/jobs.ts";
import { BROAD, report, scratchFolder } from "./support/common.ts";

const hosts = await Hosts.create(3);
const folder = scratchFolder();
const TIMEOUT_MS = 3000;
/** For the notices to go and the processes to end. */
const ENDING_MS = 2000;

for (const suite of BROAD) hosts.runSuite(suite);
// Some parts are mapped and some are not, so one operation both works in place and sends.
for (const suite of ["array-model", "array-algorithms", "array-locks"]) hosts.runSuite(suite, { placement: [0, 0, 1] });

test("a job uses mapped memory within a host and libfabric between hosts", async () => {
  const job = await report("describe", { launcher: hosts.launcher() });
  expect(job).toMatchObject({ localSizes: [2, 2, 2, 2, 2, 2], name: "shm+fabric", provider: "tcp;ofi_rxm" });
  expect(job.listening).toEqual(["01004D0A"]);
}, 60_000);

test.each([
  [{ transport: "shm" }, /PE 0 and PE 2 cannot map each other's memory/],
  [{ provider: "shm" }, /provider "shm": it works only within one host/],
])(
  "%j is refused across hosts",
  async (settings, message) => {
    const { exitCode, stderr } = await runJob("fabric", { args: ["describe"], launcher: hosts.launcher(), settings });
    expect(stderr).toMatch(message);
    expect(exitCode).toBe(1);
  },
  60_000,
);

/** Resolves once the job is under way. Its launcher ends no PE, so whatever ends has noticed the fault itself. */
async function startJob(scenario: "work" | "compute", timeoutMs = TIMEOUT_MS, computeMs = 30_000) {
  const stopFile = `${folder}/${crypto.randomUUID()}`;
  const program = [process.execPath, programPath("fabric"), scenario, scenario === "work" ? stopFile : `${computeMs}`];
  const child = Bun.spawn([...hosts.launcher(undefined, { passive: true }), ...program], {
    env: { ...process.env, PHYLLO_HEARTBEAT_TIMEOUT: `${timeoutMs}ms` },
    stderr: "pipe",
    timeout: 50_000,
  });
  const stderr = child.stderr.text();
  const { value } = await child.stdout.getReader().read();
  if (!value) throw new Error(await stderr);
  await Bun.sleep(200);
  return {
    pids: JSON.parse(Buffer.from(value).toString()),
    async expectSuccess() {
      writeFileSync(stopFile, "");
      expect({ exitCode: await child.exited, stderr: await stderr }).toEqual({ exitCode: 0, stderr: "" });
    },
    /** Resolves to what each PE said as it ended. */
    async expectFailure() {
      const began = performance.now();
      expect(await child.exited, await stderr).not.toBe(0);
      expect(performance.now() - began, await stderr).toBeLessThan(timeoutMs + ENDING_MS);
      const lines = (await stderr).matchAll(/^phyllo: PE (\d) ends: (.*)/gm);
      return Object.fromEntries([...lines].map(([, pe, cause]) => [pe, cause]));
    },
  };
}

test.each(["work", "compute"])(
  "a cut link fails a job in time, and names the PEs beyond it (%s)",
  async (scenario) => {
    const job = await startJob(scenario);
    hosts.cut(1);
    const causes = await job.expectFailure().finally(() => hosts.mend(1));
    for (const pe of [0, 1, 4, 5]) expect(causes[pe]).toContain("heard nothing from PEs 2 and 3");
    for (const pe of [2, 3]) expect(causes[pe]).toContain("heard nothing from PEs 0, 1, 4 and 5");
  },
  60_000,
);

test("a link that fails between two hosts alone, and one way, fails the job on the third too", async () => {
  const job = await startJob("work");
  const fault = hosts.drop(2, `ip saddr ${hosts.address(0)}`);
  const causes = await job.expectFailure().finally(fault.stop);
  for (const pe of [2, 3]) expect(causes[pe]).toMatch(/heard nothing from PEs (0 and 1|4 and 5)/);
}, 60_000);

test("a host that dies without a word fails the job in time", async () => {
  const job = await startJob("work");
  hosts.cut(2);
  for (const pid of job.pids.slice(4)) process.kill(pid, "SIGKILL");
  const causes = await job.expectFailure().finally(() => hosts.mend(2));
  for (const pe of [0, 1, 2, 3]) expect(causes[pe]).toContain("heard nothing from PEs 4 and 5");
}, 60_000);

test("a killed PE's local peer tells the other hosts at once", async () => {
  const job = await startJob("compute", 30_000);
  const began = performance.now();
  process.kill(job.pids[3], "SIGKILL");
  const causes = await job.expectFailure();
  expect(performance.now() - began).toBeLessThan(ENDING_MS);
  for (const pe of [0, 1, 2, 4, 5]) expect(causes[pe]).toContain("PE 3");
}, 60_000);

test("1% packet loss loses nothing", async () => {
  const job = await startJob("work", 30_000);
  const before = hosts.received(1);
  const faults = [0, 1, 2].map((host) => hosts.drop(host, "numgen random mod 100 0"));
  try {
    for (let waits = 0; waits < 100 && faults.some((fault) => fault.dropped() < 20); waits++) await Bun.sleep(300);
    await job.expectSuccess();
    for (const fault of faults) expect(fault.dropped()).toBeGreaterThanOrEqual(20);
    expect(hosts.received(1) - before).toBeGreaterThan(1 << 20);
  } finally {
    for (const fault of faults) fault.stop();
  }
}, 60_000);

test("a PE that is stopped for a few seconds goes on", async () => {
  const job = await startJob("work", 8000);
  process.kill(job.pids[3], "SIGSTOP");
  await Bun.sleep(3000);
  process.kill(job.pids[3], "SIGCONT");
  await Bun.sleep(500);
  await job.expectSuccess();
}, 60_000);

test("a whole job may be suspended for longer than the time-out", async () => {
  const job = await startJob("work", 1500);
  for (const pid of job.pids) process.kill(pid, "SIGSTOP");
  await Bun.sleep(2500);
  for (const pid of job.pids) process.kill(pid, "SIGCONT");
  await Bun.sleep(500);
  await job.expectSuccess();
}, 60_000);

test("a computation longer than the time-out is not taken for a death", async () => {
  const job = await startJob("compute", 1500, 4000);
  await job.expectSuccess();
}, 60_000);

test("a PE that has finished is not taken for dead by one that still computes", async () => {
  const options = { launcher: hosts.launcher([0, 1]), settings: { heartbeatTimeoutMs: 1000 } };
  const { exitCode, stderr } = await runJob("fabric", { args: ["straggle", "3000"], ...options });
  expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: "" });
}, 60_000);
