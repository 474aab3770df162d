import { describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { configs, runJob, runSuite } from "./support/jobs.ts";

for (const name of ["regions", "messages", "teams"]) runSuite(name, { pes: [1, 2, 3] });
for (const name of ["regions", "messages"]) runSuite(name, { pes: [2], configs: ["fabric-shm"] });
runSuite("heap", { pes: [2] });

const lines = (text) => text.trim().split("\n");

test("an operation that only waits for this PE's earlier ones does not time out", async () => {
  const args = ["queues more work than fits in a time-out"];
  const result = await runJob("runtime", { pes: 1, args, settings: { timeoutMs: 300 } });
  expect(result).toEqual({ exitCode: 0, stdout: `${16 << 20}\n`, stderr: "" });
});

describe.each(configs())("on %s, a program that", (config) => {
  const run = (name, settings = {}, ...args) => runJob("runtime", { config, args: [name, ...args], settings });
  const succeed = async (...command) => {
    const result = await run(...command);
    expect(result.exitCode, result.stderr).toBe(0);
    return result;
  };

  test.concurrent("ends without shutdown finishes its messages first", async () => {
    expect((await succeed("ends without shutdown")).stdout).toBe("last hop\n");
  });

  test.concurrent("shuts down finishes the collectives that all members have called, and rejects the rest", async () => {
    expect(lines((await succeed("shuts down amid collectives")).stdout).sort()).toEqual(["2,2,2", "2,2,2,runtime"]);
  });

  test.concurrent("awaits what only a handler resolves stays alive", async () => {
    expect((await succeed("awaits only a handler")).stdout).toBe("woken\nwoken\n");
  });

  test.concurrent("ends while another PE waits at a barrier fails and says so", async () => {
    const { exitCode, stderr } = await run("ends while another waits");
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/barrier.*shutdown/s);
  });

  test.concurrent("throws in a send's handler ends the job with the cause", async () => {
    const { exitCode, stderr } = await run("send handler throws");
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/PE 1 .*"boom".*from PE 0: TypeError: no reply to carry this/);
  });

  test.concurrent("calls an undefined handler gets a stall report from both ends, and then fails", async () => {
    const { exitCode, stderr } = await run("call stalls", { stallWarningMs: 100, timeoutMs: 1500 });
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/PE 0 has stalled for .*: call "nowhere" on team "world" waits for PE 1/);
    expect(stderr).toMatch(/PE 1 has stalled for .*waits for PE 1 to define the handler "nowhere"/);
    expect(stderr).toContain("timed out after 1.5 s (timeoutMs)");
  });

  test.concurrent("starts operations in an onDrop during shutdown sees them finish", async () => {
    expect((await succeed("starts operations in a late onDrop")).stdout).toBe("added\nadded\n");
  });

  test.concurrent("uses the world after shutdown gets errors, and may open another", async () => {
    expect((await succeed("is used after shutdown")).stdout).toBe("2\n2\n");
  });

  test("waits past timeoutMs gets rejections and goes on", async () => {
    const { stdout } = await succeed("waits time out", { timeoutMs: 600 });
    expect(stdout).toContain(
      "communication timed out after 0.6 s (timeoutMs): waitUntil waits for element 0, now 0, to be == 7",
    );
    expect(stdout).toContain(
      'communication timed out after 0.6 s (timeoutMs): call "slow" on team "world" waits for PE 1',
    );
    expect(stdout.match(/dropped/g)).toHaveLength(2);
  });

  test("waits again after a time-out finds its messages still owed and the lock free", async () => {
    const { stdout } = await succeed("waits again after a time-out", { timeoutMs: 500 });
    expect(lines(stdout).sort()).toEqual(["0", "1"]);
  });

  test("meets after a call has timed out finds that call still owed", async () => {
    const { stdout } = await succeed("meets after a call has timed out", { timeoutMs: 700 });
    expect(lines(stdout).sort()).toEqual(["0", "1"]);
  });

  test("reads after a writer has timed out does not queue behind that writer", async () => {
    const { stdout } = await succeed("reads after a writer has timed out", { timeoutMs: 500 });
    expect(lines(stdout).sort()).toEqual(["global", "local"]);
  });

  test("waits in vain amid its own and another PE's reads still times out", async () => {
    const { exitCode, stderr } = await run("waits in vain amid traffic", { timeoutMs: 500 });
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/timed out after 0.5 s.*allreduce/);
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

  test.concurrent("creates and drops regions, teams and Darcs keeps no heap or descriptors", async () => {
    for (const { warm, after } of lines((await succeed("churns", {}, "100")).stdout).map((line) => JSON.parse(line))) {
      expect([after.heap, after.descriptors]).toEqual([0, warm.descriptors]);
    }
  });

  test.concurrent("is traced leaves one trace, and each PE's statistics", async () => {
    const folder = mkdtempSync(join(tmpdir(), "phyllo-trace-"));
    const trace = join(folder, "job.json");
    const { stderr } = await succeed("is traced", { trace, stats: true });
    const events = await Bun.file(trace).json();
    rmSync(folder, { recursive: true });
    const processes = events.filter(({ name }) => name === "process_name");
    expect(processes.map(({ args }) => args.name).sort()).toEqual(["PE 0", "PE 1"]);
    for (const { pid } of processes) {
      const names = events.filter((event) => event.pid === pid && event.ph === "X").map(({ name }) => name);
      expect(names).toEqual(
        expect.arrayContaining(["put", "handlers", "wait", 'call "ping \\"</script>" on team "world"']),
      );
    }
    // The last digit is for the region's own notices.
    const [, waited] = stderr.match(
      /PE 1: 500\d messages sent, 500\d received; .* frames; 2 KiB one-sided; waited ([\d.]+) s/,
    );
    expect(Number(waited)).toBeGreaterThan(0.1);
  });
});
