// Runs alone: some waits must end well within a time-out, and one case measures a share of a core.
import { describe, expect, test } from "bun:test";
import { runJob } from "./support/jobs.ts";
import { lines, RUNTIME_CONFIGS, runtimePrograms } from "./support/runtime.ts";

test("an operation that only waits for this PE's earlier ones does not time out", async () => {
  const args = ["queues more work than fits in a time-out"];
  const result = await runJob("runtime", { pes: 1, args, settings: { timeoutMs: 300 } });
  expect(result).toEqual({ exitCode: 0, stdout: `${16 << 20}\n`, stderr: "" });
});

describe.each(RUNTIME_CONFIGS)("on %s, a program that", (config) => {
  const { run, succeed } = runtimePrograms(config);

  test.concurrent("calls an undefined handler gets a stall report from both ends, and then fails", async () => {
    const { exitCode, stderr } = await run("call stalls", { stallWarningMs: 100, timeoutMs: 1500 });
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/PE 0 has stalled for .*: call "nowhere" on team "world" waits for PE 1/);
    expect(stderr).toMatch(/PE 1 has stalled for .*waits for PE 1 to define the handler "nowhere"/);
    expect(stderr).toContain("timed out after 1.5 s (timeoutMs)");
  });

  test.concurrent("waits past timeoutMs gets rejections and goes on", async () => {
    const { stdout } = await succeed("waits time out", { timeoutMs: 1000 });
    expect(stdout).toContain(
      "communication timed out after 1 s (timeoutMs): waitUntil waits for element 0, now 0, to be == 7",
    );
    expect(stdout).toContain(
      'communication timed out after 1 s (timeoutMs): call "slow" on team "world" waits for PE 1',
    );
    expect(stdout.match(/dropped/g)).toHaveLength(2);
  });

  test.concurrent("waits again after a time-out finds its messages still owed and the lock free", async () => {
    const { stdout } = await succeed("waits again after a time-out", { timeoutMs: 1000 });
    expect(lines(stdout).sort()).toEqual(["0", "1"]);
  });

  test.concurrent("meets after a call has timed out finds that call still owed", async () => {
    const { stdout } = await succeed("meets after a call has timed out", { timeoutMs: 1000 });
    expect(lines(stdout).sort()).toEqual(["0", "1"]);
  });

  test.concurrent("reads after a writer has timed out does not queue behind that writer", async () => {
    const { stdout } = await succeed("reads after a writer has timed out", { timeoutMs: 1000 });
    expect(lines(stdout).sort()).toEqual(["global", "local"]);
  });

  test.concurrent("waits in vain amid its own and another PE's reads still times out", async () => {
    const { exitCode, stderr } = await run("waits in vain amid traffic", { timeoutMs: 1000 });
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/timed out after 1 s.*allreduce/);
    expect(stderr).not.toContain("no time-out came");
  });

  test.concurrent("computes past timeoutMs still gets a reply that came in time", async () => {
    await succeed("computes past a time-out", { timeoutMs: 1000 });
  });

  test.concurrent("times out after its main module has finished still ends", async () => {
    const { stdout } = await succeed("times out after its main module", { timeoutMs: 1000 });
    expect(stdout).toBe("communication\ncommunication\n");
  });

  test.concurrent("idles uses under 1% of a core", async () => {
    for (const share of lines((await succeed("idles")).stdout)) expect(Number(share)).toBeLessThan(0.01);
  });
});
