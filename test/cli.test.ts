import { describe, expect, test } from "bun:test";
import { version } from "../package.json";
import { SETTING_FLAGS } from "../src/cli/flags.ts";
import { CLI, programPath } from "./support/jobs.ts";
import { runBun } from "./support/processes.ts";

const phyllo = (args, env = {}) => runBun([CLI, ...args], { env });
const HELLO = programPath("launch-hello");

test.concurrent("--version and --help succeed", async () => {
  expect(await phyllo(["--version"])).toEqual({ exitCode: 0, stdout: `${version}\n`, stderr: "" });
  expect(await phyllo(["--help"])).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/run .*\n.*doctor/s) });
  const { exitCode, stdout } = await phyllo(["run", "--help"]);
  expect(exitCode).toBe(0);
  for (const { flag, help } of SETTING_FLAGS) expect(stdout.split(`--${flag}`)[1]).toContain(help);
});

test.concurrent.each([
  [[], 2, "Usage: phyllo"],
  [["rnu"], 2, "Did you mean run?"],
  [["run"], 2, "run needs a program"],
  [["run", "--tranport", "shm", HELLO], 2, "there is no flag --tranport. Did you mean --transport?"],
  [["run", "-n"], 2, "-n needs a value"],
  [["run", "--trace", "--stats", HELLO], 2, "--trace needs a value"],
  [["run", "-n", HELLO], 2, "-n must be a whole number"],
  [["run", "--heap-size=lots", HELLO], 2, "--heap-size must be a size"],
  [["run", "-n", "2", "missing.ts"], 127, "there is no file missing.ts"],
  [["run", "-x", HELLO], 2, "there is no flag -x."],
  [["run", "--no-trace", HELLO], 2, "there is no flag --no-trace."],
  [["run", "--stats=maybe", HELLO], 2, "--stats must be true or false"],
  [["run", "-np=1025", HELLO], 2, "-np must be a whole number from 1 to 1024"],
  [["run", "--", "-n"], 127, "there is no file -n"],
  [["bench", "--quack"], 2, "Did you mean --quick?"],
  [["run", "--trace", "missing/app.ts", HELLO], 2, "--trace must be a file to write that is not a program"],
  [["doctor", "now"], 2, "takes only flags"],
])("phyllo %j ends with status %d", async (args, exitCode, message) => {
  expect(await phyllo(args)).toEqual({ exitCode, stdout: "", stderr: expect.stringContaining(message) });
});

test.concurrent("-n after the program gets a warning, unless one came before it", async () => {
  expect((await phyllo(["run", HELLO, "{}", "-n", "2"])).stderr).toContain("starting one PE, as -n after the program");
  expect((await phyllo(["run", "-n1", HELLO, "{}", "-n", "2"])).stderr).toBe("");
});

test.concurrent("a mistyped variable stops the launcher, and a stranger's gets one warning", async () => {
  const stderr = "phyllo: PHYLLO_HEAPSIZE is not a setting. Did you mean PHYLLO_HEAP_SIZE?\n";
  expect(await phyllo(["run", "-n2", HELLO], { PHYLLO_HEAPSIZE: "1G" })).toEqual({ exitCode: 2, stdout: "", stderr });
  expect(await phyllo(["run", "-n2", HELLO], { PHYLLO_SERVICE_HOST: "x" })).toMatchObject({
    exitCode: 0,
    stderr: "phyllo: PHYLLO_SERVICE_HOST is not a setting, and is ignored\n",
  });
});

test.concurrent("--heap-mode static ends in one line and status 2, unless the program gives the size", async () => {
  const command = ["run", "-n3", "--heap-mode", "static", HELLO];
  const stderr = expect.stringMatching(/^phyllo: .*a static heap needs a size.*--heap-size.*\n$/);
  expect(await phyllo(command)).toEqual({ exitCode: 2, stdout: "", stderr });
  expect(await phyllo([...command, '{"heapSize":"8MiB"}'])).toMatchObject({ exitCode: 0, stderr: "" });
});

describe.concurrent("doctor", () => {
  async function doctor(args, env = {}) {
    const { exitCode, stdout } = await phyllo(["doctor", "--json", ...args], env);
    const { healthy, checks } = JSON.parse(stdout);
    expect(exitCode).toBe(healthy ? 0 : 1);
    for (const { status, fix } of checks) expect(Boolean(fix)).toBe(status !== "ok");
    return { healthy, ...Object.fromEntries(checks.map((check) => [check.name, check])) };
  }

  test("finds this host healthy, and runs a job on both transports", async () => {
    const report = await doctor(["--interface", "lo", "--provider", "tcp;ofi_rxm"]);
    expect(report).toMatchObject({
      healthy: true,
      versions: { data: { phyllo: version, bun: Bun.version } },
      launcher: { data: { name: null } },
      "self-test (shm)": { status: "ok", detail: expect.stringContaining("mapped memory") },
      "self-test (fabric)": { status: "ok", detail: expect.stringContaining("tcp;ofi_rxm") },
    });
    expect(report.libfabric.data.offers.map(({ provider }) => provider)).toContain("tcp;ofi_rxm");
  });

  test("gives a fix for each problem", async () => {
    const env = { SLURM_PROCID: "0", SLURM_STEP_NUM_TASKS: "2" };
    expect(await doctor(["-n", "1024", "--transport", "fabric", "--provider", "pigeon"], env)).toMatchObject({
      healthy: false,
      cores: { status: "warning" },
      launcher: { status: "problem", fix: "Use `srun --mpi=pmi2`." },
      libfabric: { status: "problem", detail: expect.stringContaining("pigeon") },
    });
  });

  test("does not blame the transport for a heap that cannot be had", async () => {
    const report = await doctor(["--transport", "shm", "--heap-mode", "static"]);
    expect(report["self-test (shm)"].fix).toContain("--heap-size");
  });

  test("reports a bad variable in words", async () => {
    const { exitCode, stdout } = await phyllo(["doctor"], { PHYLLO_HEAP_MODE: "big" });
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(/^problem +settings +PHYLLO_HEAP_MODE must be .*\n +Fix: /m);
  });
});
