// The Rust tests run every algorithm on 1 to 64 ranks, and test/system/collectives.test.ts runs more real jobs.
import { expect, test } from "bun:test";
import { describeScenarios, TIME_LIMIT } from "./support/collective-scenarios.ts";
import { runJob, runSuite } from "./support/jobs.ts";

runSuite("collectives", { pes: [1, 2, 3, 8], configs: ["shm"], narrow: { shm: [3] } });
runSuite("collectives", { pes: [3], configs: ["tcp"], narrow: {} });
runSuite("collectives-model", { pes: [1, 2, 3, 8], configs: ["shm"], narrow: { shm: [2] } });
runSuite("collectives-model", { pes: [2, 5], configs: ["tcp"], narrow: { tcp: [3] } });

describeScenarios((run, config) => {
  const check = (name, body) => test.concurrent(name, body, TIME_LIMIT);

  check("that stalls names the missing PE and everyone's last collectives", async () => {
    const { exitCode, stderr } = await run("busy", { stallWarningMs: 200 });
    expect(stderr).toMatch(/PE 0 has stalled .*: broadcast #3 on team "world\/1:0" waits for PE 2\./);
    const earlier = '#1 Region.create(u8[8]), #2 allreduce(f32[4], op "max")';
    expect(stderr).toContain(`PE 2: ${earlier}\n`);
    expect(stderr).toContain(`PEs 0-1: ${earlier}, #3 broadcast(root 0)\n`);
    expect(exitCode).toBe(0);
  });

  check("that stalls after a loop of scalar ones shows those too", async () => {
    const { exitCode, stderr } = await run("scalars", { stallWarningMs: 200 }, 2);
    const calls = [4997, 4998, 4999, 5000].map((sequence) => `#${sequence} allreduce(a number, op "min")`);
    expect(stderr).toContain(`PE 1: ${calls.join(", ")}\n`);
    expect(stderr).toContain(`PE 0: ${calls.slice(1).join(", ")}, #5001 barrier()\n`);
    expect(exitCode).toBe(0);
  });

  check("names a reduction that a PE has not registered", async () => {
    const { exitCode, errorsOf } = await run("unregistered");
    expect(errorsOf(0)[0].message).toContain('without defining the reduction "least" on team');
    expect(exitCode).toBe(0);
  });

  check("whose array is detached halfway rejects on every member", async () => {
    const { exitCode, errorsOf } = await run("detach");
    const detached = expect.objectContaining({ message: expect.stringContaining("detached") });
    for (const pe of [0, 1, 2]) expect(errorsOf(pe)).toEqual([detached, detached, detached]);
    expect(exitCode).toBe(0);
  });

  check("serves the conjugate-gradient example, even on a PE with no rows", async () => {
    for (const [size, pes] of [
      [30, 3],
      [1, 2],
    ]) {
      const args = ["--size", String(size)];
      const { stdout, stderr } = await runJob("examples/conjugate-gradient.ts", { pes, config, args });
      expect(stdout, stderr).toStartWith(`${size * size} unknowns`);
      expect(Number(stdout.match(/largest error (.*)/)[1])).toBeLessThan(1e-7);
    }
  });

  check("that a PE never calls, as its program ends, fails the job", async () => {
    const { exitCode, stderr } = await run("ends");
    expect(stderr).toContain('PEs 0-1 called allreduce(a number, op "sum"), but PE 2 ended the program');
    expect(exitCode).not.toBe(0);
  });
});
