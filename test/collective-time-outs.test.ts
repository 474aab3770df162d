// Runs alone: the calls before the one that is to time out must finish within the same short limit.
import { expect, test } from "bun:test";
import { describeScenarios, TIME_LIMIT } from "./support/collective-scenarios.ts";
import { byMatrix } from "./support/matrix.ts";

describeScenarios((run) => {
  // The cases mostly wait, and so run side by side.
  const check = (name, body) => test.concurrent(name, body, TIME_LIMIT);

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

  // This one runs by itself, as its call is answered only some hundred milliseconds before that too would time out.
  test(
    "that one member passes as another times out holds none of its messages back",
    async () => {
      const { exitCode, stdout, errorsOf } = await run("divided", { timeoutMs: 1200 }, 2);
      expect(errorsOf(0)[0].message).toMatch(/timed out .* barrier #1/);
      expect(stdout).toContain("pong pong");
      expect(exitCode).toBe(0);
    },
    TIME_LIMIT,
  );

  for (const scenario of byMatrix(["restless"], ["restless", "polling"])) {
    check(`is reported and times out as a barrier whose messages never stop (${scenario})`, async () => {
      const { exitCode, stderr, errorsOf } = await run(scenario, { stallWarningMs: 200, timeoutMs: 2000 });
      expect(stderr).toMatch(/has stalled for 0.2 s: barrier #1 .* could not end, as messages kept coming/);
      for (const pe of [0, 1, 2]) expect(errorsOf(pe)[0].message).toContain("messages kept coming");
      expect(exitCode).toBe(0);
    });
  }

  check("times out from its start as a barrier whose rounds are slow", async () => {
    const { exitCode, errorsOf } = await run("slow", { timeoutMs: 2000 });
    const sent = Number(/messages kept coming: (\d+) were sent/.exec(errorsOf(0)[0].message)[1]);
    // Each of the 3 PEs sends one message in half a second.
    expect(sent).toBeLessThan(3 * 9);
    expect(exitCode).toBe(0);
  });

  check("that is queued behind a forEach whose body awaits it is reported, and times out", async () => {
    const { exitCode, stderr, errorsOf } = await run("nested", { stallWarningMs: 200, timeoutMs: 1500 });
    const wait = /allreduce waits for the callbacks of forEach #2 on team "world\/1:0"/;
    expect(stderr).toMatch(wait);
    for (const pe of [0, 1, 2]) expect(errorsOf(pe)[0].message).toMatch(wait);
    expect(exitCode).toBe(0);
  });
});
