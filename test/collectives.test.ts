import { describe, expect, test } from "bun:test";
import { configs, runJob, runSuite } from "./support/jobs.ts";

runSuite("collectives", { pes: [1, 2, 3, 8], configs: ["shm"] });
runSuite("collectives", { pes: [3], configs: ["tcp"] });
// test/system/collectives.test.ts runs more cases, on every size up to 8.
runSuite("collectives-model", { pes: [1, 2, 3, 8], configs: ["shm"] });
runSuite("collectives-model", { pes: [2, 5], configs: ["tcp"] });

const TIME_LIMIT = 60_000;

for (const config of configs()) {
  describe(`a collective on ${config}`, () => {
    async function run(scenario, settings = {}, pes = 3) {
      const job = await runJob("collective-stall", { pes, config, args: [scenario], settings });
      const errors = (job.stdout.match(/\{.*\}/g) ?? []).map((line) => JSON.parse(line));
      return { ...job, errorsOf: (pe) => errors.filter((error) => error.pe === pe) };
    }
    const check = (name, body) => test(name, body, TIME_LIMIT);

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

    check("that times out names the missing PE, and leaves only its own team unusable", async () => {
      const { exitCode, errorsOf } = await run("timeout", { timeoutMs: 800 });
      for (const pe of [0, 1, 2]) {
        const [first, second] = errorsOf(pe);
        expect(first).toMatchObject({ kind: "communication", pes: [2] });
        expect(first.message).toMatch(/timed out after 0.8 s .* allreduce #1 .* waits for PE 2/);
        expect(second.message).toContain("can run no more collectives");
      }
      expect(exitCode).toBe(0);
    });

    check("that one member passes as another times out holds none of its messages back", async () => {
      const { exitCode, stdout, errorsOf } = await run("divided", { timeoutMs: 1200 }, 2);
      expect(errorsOf(0)[0].message).toMatch(/timed out .* barrier #1/);
      expect(stdout).toContain("pong pong");
      expect(exitCode).toBe(0);
    });

    for (const scenario of ["restless", "polling"]) {
      check(`is reported and times out as a barrier whose messages never stop (${scenario})`, async () => {
        const { exitCode, stderr, errorsOf } = await run(scenario, { stallWarningMs: 200, timeoutMs: 2000 });
        expect(stderr).toMatch(/has stalled for 0.2 s: barrier #1 .* could not end, as messages kept coming/);
        for (const pe of [0, 1, 2]) expect(errorsOf(pe)[0].message).toContain("messages kept coming");
        expect(exitCode).toBe(0);
      });
    }

    check("that is queued behind a forEach whose body awaits it is reported, and times out", async () => {
      const { exitCode, stderr, errorsOf } = await run("nested", { stallWarningMs: 200, timeoutMs: 1500 });
      const wait = /allreduce waits for the callbacks of forEach #2 on team "world\/1:0"/;
      expect(stderr).toMatch(wait);
      for (const pe of [0, 1, 2]) expect(errorsOf(pe)[0].message).toMatch(wait);
      expect(exitCode).toBe(0);
    });

    check("names a reduction that a PE has not registered", async () => {
      const { exitCode, errorsOf } = await run("unregistered");
      expect(errorsOf(0)[0].message).toContain('without defining the reduction "least" on team');
      expect(exitCode).toBe(0);
    });

    check("whose array is detached halfway rejects on every member", async () => {
      const { exitCode, errorsOf } = await run("detach");
      for (const pe of [0, 1, 2]) expect(errorsOf(pe)[0].message).toContain("detached");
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
}
