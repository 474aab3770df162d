import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { configs, ROOT, runJob, runSuite } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

const PROVIDERS = ["tcp", "fabric-shm"] as const;

runSuite("fabric", { pes: [1, 3], configs: PROVIDERS });

async function run(scenario, options) {
  const { exitCode, stdout, stderr } = await runJob("fabric", { args: [scenario], ...options });
  expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: "" });
  return JSON.parse(stdout);
}

test.concurrent("a job on mapped memory neither loads libfabric nor listens", async () => {
  expect(await run("describe", {})).toEqual({ size: 2, localSizes: [2, 2], name: "shm", listening: [] });
});

test.concurrent("a fabric job on one host listens only on loopback", async () => {
  const job = await run("describe", { settings: { transport: "fabric" } });
  expect(job).toMatchObject({ name: "fabric", provider: "tcp;ofi_rxm", listening: ["0100007F"] });
});

test.concurrent.each([
  [{ provider: "bogus" }, /cannot use provider "bogus": .* Usable providers: .*"tcp;ofi_rxm".*"shm"/],
  [{ provider: "tcp;ofi_rxm", domain: "bogus0" }, /no domain "bogus0"\. Usable providers: .*\blo\b/],
  [{ provider: "sockets" }, /cannot use provider "sockets": jobs hang on it\. Usable providers: .*"tcp;ofi_rxm"/],
  [{ interface: "bogus0" }, /no interface "bogus0" with an address, only .*\blo\b/],
])("%j is refused, with what would work", async (settings, message) => {
  const { exitCode, stdout, stderr } = await runJob("fabric", {
    args: ["describe"],
    pes: 1,
    settings: { transport: "fabric", ...settings },
  });
  expect(stderr).toMatch(message);
  expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
});

for (const config of configs(byMatrix(["fabric-shm"], PROVIDERS))) {
  test.concurrent(`WebAssembly traps and signal handlers still work on ${config}`, async () => {
    expect(await run("handlers", { config })).toBe(2);
  });
}

test.concurrent("killed PEs leave no file of the shm provider", async () => {
  // Unlike Phyllo's own, this launcher tidies nothing away.
  const launcher = [process.execPath, `${ROOT}/test/support/place-pes.ts`, JSON.stringify({ prefixes: [[], [], []] })];
  const { exitCode, stdout } = await runJob("fabric", { args: ["killed"], config: "fabric-shm", launcher });
  const pids = JSON.parse(stdout);
  expect(exitCode).not.toBe(0);
  expect(readdirSync("/dev/shm").filter((name) => pids.includes(Number(name.split(":")[0])))).toEqual([]);
});
