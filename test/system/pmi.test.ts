// Phyllo's PMI-1 client against MPICH's server.
import { expect, test } from "bun:test";
import { runJob } from "../support/jobs.ts";

const mpiexec = (pes) => ["mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", `${pes}`];

test.each([3, 18])("%d PEs exchange addresses longer than a PMI line", async (pes) => {
  const stdout = `${pes} addresses\n`.repeat(2);
  expect(await runJob("bootstrap", { launcher: mpiexec(pes) })).toEqual({ exitCode: 0, stdout, stderr: "" });
});

test("a PE's children are not members of its job", async () => {
  const { stdout } = await runJob("launch-parent", { launcher: mpiexec(2) });
  expect(JSON.parse(stdout)).toEqual({ sizes: [1, 1, 1, 3], variables: null });
});

test.each([
  ["throw", "threw RangeError: boom"],
  ["exit 0", "exited with status 0 before"],
  ["abort", "aborted the job: out of cheese"],
])("%s on one PE ends the job, with the PE and the cause", async (how, cause) => {
  const { exitCode, stderr } = await runJob("launch-failure", { launcher: mpiexec(3), args: [how] });
  expect(stderr).toContain(`phyllo: PE 1 ${cause}`);
  expect(exitCode).not.toBe(0);
});
