import { describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runSuite } from "./support/jobs.ts";
import { lines, RUNTIME_CONFIGS, runtimePrograms } from "./support/runtime.ts";

runSuite("teams", { pes: [1, 2, 3], narrow: { shm: [3], tcp: [2] } });
runSuite("heap", { pes: [2], narrow: { shm: [2] } });

describe.each(RUNTIME_CONFIGS)("on %s, a program that", (config) => {
  const { run, succeed } = runtimePrograms(config);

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

  test.concurrent("starts operations in an onDrop during shutdown sees them finish", async () => {
    expect((await succeed("starts operations in a late onDrop")).stdout).toBe("added\nadded\n");
  });

  test.concurrent("uses the world after shutdown gets errors, and may open another", async () => {
    expect((await succeed("is used after shutdown")).stdout).toBe("2\n2\n");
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
