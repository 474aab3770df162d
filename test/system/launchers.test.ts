// The real launchers. They run on hosts of the test's own, as they would listen on every interface of this one.
import { describe, expect, test } from "bun:test";
import { chmodSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { Hosts, mustRun } from "../support/hosts.ts";
import { ROOT, runJob, runSuite, suitePath } from "../support/jobs.ts";
import { expectSuitesPassed, report, scratchFolder, TOUR } from "./support/common.ts";
import { startSlurm } from "./support/slurm.ts";

const hosts = await Hosts.create(2);
const folder = scratchFolder();
const slurm = await startSlurm(hosts, folder);

const LAUNCHERS = {
  MPICH: [...hosts.prefix(0), "mpiexec.hydra", "-n", "3"],
  "Open MPI": [...hosts.prefix(0), "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3"],
  Slurm: [...slurm, "srun", "--mpi=pmi2", "--kill-on-bad-exit", "-n", "3"],
};

for (const [name, launcher] of Object.entries(LAUNCHERS)) {
  describe(name, () => {
    test("starts one job", async () => {
      expect(await report("describe", { launcher })).toMatchObject({ size: 3, localSizes: [3, 3, 3], name: "shm" });
    }, 60_000);

    for (const suite of TOUR) runSuite(suite, { launcher });

    test("reports a PE that does not come to init, and then ends the job", async () => {
      const settings = { stallWarningMs: 1000, timeoutMs: 5000 };
      const { exitCode, stderr } = await runJob("late-init", { args: ["40000"], launcher, settings });
      expect(stderr).toMatch(/PE [02] has stalled for 1 s: init waits for the other PEs/);
      expect(stderr).toContain("timed out after 5 s (timeoutMs): init waits for the other PEs");
      expect(exitCode).not.toBe(0);
    }, 70_000);

    test("ends a job whose PEs are killed", async () => {
      const { exitCode, stdout } = await runJob("fabric", { args: ["killed"], launcher });
      expect(JSON.parse(stdout.split("\n")[0])).toHaveLength(3);
      expect(exitCode).not.toBe(0);
    }, 70_000);
  });
}

test("MPICH places a mixed job on two hosts", async () => {
  const cases = [0, 1].map(
    (host) => `${hosts.address(host)}) shift; exec ${hosts.prefix(host).join(" ")} sh -c "$*";;`,
  );
  writeFileSync(`${folder}/rsh`, `#!/bin/sh\ncase $1 in\n${cases.join("\n")}\nesac\nexit 1\n`);
  chmodSync(`${folder}/rsh`, 0o755);
  const places = ["-hosts", `${hosts.address(0)}:2,${hosts.address(1)}:1`, "-localhost", hosts.address(0)];
  const launcher = [...LAUNCHERS.MPICH, "-launcher", "rsh", "-launcher-exec", `${folder}/rsh`, ...places];
  expect(await report("describe", { launcher })).toMatchObject({ localSizes: [2, 2, 1], name: "shm+fabric" });
}, 60_000);

test("Slurm's PMIx starts one job", async () => {
  expect(await report("describe", { launcher: [...slurm, "srun", "--mpi=pmix", "-n", "3"] })).toMatchObject({
    size: 3,
  });
}, 60_000);

test("srun without PMI is refused, with the flag to use", async () => {
  const { exitCode, stdout, stderr } = await runJob("fabric", {
    args: ["describe"],
    launcher: [...slurm, "srun", "--mpi=none", "-n", "2"],
  });
  expect(stderr).toContain("--mpi=pmi2");
  expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
}, 60_000);

test("the manual's batch script runs", () => {
  const script = readFileSync(`${ROOT}/docs/clusters.md`, "utf8").match(/^#!\/bin\/bash\n#SBATCH[^`]*/m)?.[0];
  writeFileSync(`${folder}/job.sh`, script);
  symlinkSync(suitePath("tour"), `${folder}/app.ts`);
  const path = `PATH=${dirname(process.execPath)}:${ROOT}/node_modules/.bin:${process.env.PATH}`;
  const onOneNode = ["--nodes=1", "--ntasks-per-node=4", `--chdir=${folder}`, "--output=job.out"];
  mustRun([...slurm, path, "sbatch", "--wait", ...onOneNode, `${folder}/job.sh`]);
  expectSuitesPassed(readFileSync(`${folder}/job.out`, "utf8"), 1);
}, 130_000);
