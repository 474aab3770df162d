import { describe, expect, test } from "bun:test";
import { configs, runJob, runSuite } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

// Only a transport that sends later can show a source that was not copied at the call.
runSuite("arguments", { pes: [3], narrow: { tcp: [3] } });
for (const name of ["callbacks", "lifetimes"]) runSuite(name, { pes: [2], narrow: { shm: [2] } });

describe.each(configs(byMatrix(["shm"], ["shm", "tcp"])))("on %s, a main() that nothing awaits", (config) => {
  const run = (name, pes, settings = {}) => runJob("endings", { config, pes, args: [name], settings });
  const prints = (stdout) => ({ exitCode: 0, stdout, stderr: "" });

  test.concurrent("has handlers that work on what the top level is `using`", async () => {
    expect(await run("top level", 2)).toEqual(prints("777,777\n"));
  });

  test.concurrent("goes on whenever a handler wakes it", async () => {
    expect(await run("relay race", 4)).toEqual(prints("3\n3\n3\n"));
  });

  test.concurrent("waits for PEs that work without it", async () => {
    expect(await run("long work", 3)).toEqual(prints("woken\n"));
  });

  test.concurrent("waits for a slow handler on a PE that is already in a barrier", async () => {
    expect(await run("slow answer", 2)).toEqual(prints("answered\n"));
  });

  test.concurrent("fails if it ends on one PE while the others wait for that", async () => {
    const { exitCode, stderr } = await run("ends early", 3);
    expect(exitCode).toBe(1);
    expect(stderr).toMatch(/PEs 0-1 called barrier\(\), but PE 2 ended the program/);
  });

  test.concurrent("ends together with a PE that calls shutdown", async () => {
    expect(await run("explicit shutdown", 2)).toEqual(prints(""));
  });

  test.concurrent("runs the onDrop of the Darcs that it still holds", async () => {
    expect(await run("held Darcs", 2)).toEqual(prints("world,team team 7,team 7,world 7,world 7\n"));
  });

  test("finishes handlers that need more messages than the throttle admits", async () => {
    expect(await run("needs later messages", 2, { timeoutMs: 2000 })).toEqual(prints("70\n"));
  });
});
