// Process groups under other launchers, which a process can join only once however many groups it forms.
import { expect, test } from "bun:test";
import { Hosts } from "../support/hosts.ts";
import { runJob } from "../support/jobs.ts";

const hosts = await Hosts.create(1);

for (const command of [["mpiexec.hydra"], ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]]) {
  test(`process groups follow one another under ${command[0]}`, async () => {
    const result = await runJob("group-calls", {
      launcher: [...hosts.prefix(0), ...command, "-n", "3"],
      args: ["shm"],
    });
    expect(result).toMatchObject({ exitCode: 0, stdout: "passed\n" });
  }, 70_000);
}
