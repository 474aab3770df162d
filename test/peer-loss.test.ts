import { expect, test } from "bun:test";
import { configs, ROOT, runJob } from "./support/jobs.ts";

for (const config of configs()) {
  test.concurrent(`blocking reads throw once a peer has died, on ${config}`, async () => {
    const plan = JSON.stringify({ prefixes: [[], []], passive: true });
    const launcher = [process.execPath, `${ROOT}/test/support/place-pes.ts`, plan];
    const { stdout, stderr } = await runJob("spin-after-loss", { config, launcher });
    expect(stdout, stderr).not.toBe("");
    const { outcomes, failedWorlds } = JSON.parse(stdout);
    expect(outcomes).toEqual(Object.fromEntries(Object.keys(outcomes).map((name) => [name, "network 1"])));
    // Else the next world would run without its fast paths.
    expect(failedWorlds).toBe(0);
  });
}
