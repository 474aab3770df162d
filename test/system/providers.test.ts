// libfabric 2, and the modes that only providers with hardware enforce.
import { describe, expect, test } from "bun:test";
import { mkdirSync, realpathSync } from "node:fs";
import { Hosts, launcherBehind, mustRun } from "../support/hosts.ts";
import { ROOT, runJob, runSuite } from "../support/jobs.ts";
import { BROAD, CACHE, report, scratchFolder, TOUR } from "./support/common.ts";

const hosts = await Hosts.create(2);
const folder = scratchFolder();

describe("libfabric 2", () => {
  const env = { LD_LIBRARY_PATH: `${CACHE}/libfabric2/lib` };
  const configs = ["tcp", "fabric-shm"] as const;

  test("is what the same addon loads", async () => {
    const version = `import { native } from "${ROOT}/src/native/index.ts"; console.log(native.fabricSurvey().version)`;
    expect(mustRun(["env", `LD_LIBRARY_PATH=${env.LD_LIBRARY_PATH}`, process.execPath, "-e", version])).toStartWith(
      "2.",
    );
    expect((await report("describe", { config: "tcp", env })).library).toStartWith(realpathSync(env.LD_LIBRARY_PATH));
  }, 60_000);

  test("beside 1.17 is refused at once, and works with the remedy that the error gives", async () => {
    const launcher = launcherBehind([[], ["env", `LD_LIBRARY_PATH=${env.LD_LIBRARY_PATH}`]]);
    const options = { args: ["connections"], launcher, settings: { transport: "fabric" } } as const;
    expect((await runJob("fabric", options)).stderr).toContain("set FI_OFI_RXM_EAGER_LIMIT=16384 on all");
    const { exitCode, stderr } = await runJob("fabric", { ...options, env: { FI_OFI_RXM_EAGER_LIMIT: "16384" } });
    expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: "" });
  }, 60_000);

  for (const suite of BROAD) {
    runSuite(suite, { pes: 3, configs, env });
    hosts.runSuite(suite, { env });
  }

  test.each(configs)(
    "leaves WebAssembly traps and signal handlers working on %s",
    async (config) => {
      expect(await report("handlers", { config, env })).toBe(2);
    },
    60_000,
  );
});

const strict = `${folder}/strict`;
const source = `${import.meta.dir}/support/strict-fabric`;
const real = realpathSync(mustRun(["cc", "-print-file-name=libfabric.so.1"]).trim());
mkdirSync(strict);
const flags = [
  "-shared",
  "-fPIC",
  "-Wall",
  "-Werror",
  `-DREAL_LIBRARY="${real}"`,
  `-Wl,--version-script=${source}.map`,
];
mustRun(["cc", ...flags, `${source}.c`, "-o", `${strict}/libfabric.so.1`]);

describe.each(["cxi", "efa", "opx"])("under the rules of %s", (profile) => {
  const env = { LD_LIBRARY_PATH: strict, PHYLLO_TEST_PROFILE: profile };

  test("the operations are checked", async () => {
    const { exitCode, stderr } = await runJob("fabric", { args: ["connections"], config: "tcp", env });
    expect(stderr).toMatch(/^(strict fabric: checked [1-9]\d+ operations\n){2}$/);
    expect(exitCode).toBe(0);
  }, 60_000);

  for (const suite of [...TOUR, "regions"]) hosts.runSuite(suite, { placement: [0, 0, 1], env });
});
