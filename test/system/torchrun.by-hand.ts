// PyTorch's own torchrun, from conda-forge. Its agent listens on every address, so it runs on hosts of the test's own.
// It installs over 1 GB, so no script runs it. As root:
//   scripts/test --system ./test/system/torchrun.by-hand.ts
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { $ } from "bun";
import { Hosts } from "../support/hosts.ts";
import { runJob, runSuite } from "../support/jobs.ts";

const PREFIX = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "phyllo/pytorch");
const TORCHRUN = join(PREFIX, "bin/torchrun");

if (!existsSync(join(PREFIX, "ready"))) {
  await $`rm -rf ${PREFIX}`;
  // The generic build leaves out MKL, which is most of the download.
  await $`micromamba create --yes --quiet --prefix ${PREFIX} --override-channels -c conda-forge ${"pytorch=2.*=cpu_generic*"}`;
  await $`touch ${PREFIX}/ready`;
}

const hosts = await Hosts.create(2);
const torchrun = (host, ...flags) => [...hosts.prefix(host), TORCHRUN, "--no-python", "--nproc-per-node=2", ...flags];

runSuite("step-coordinator", {
  name: "init() under torchrun",
  configs: ["shm"],
  launcher: torchrun(0, "--standalone", "--local-addr=127.0.0.1"),
});

test("process groups form one after another under torchrun on two hosts", async () => {
  const run = (host) =>
    runJob("group-meet", {
      launcher: torchrun(host, "--nnodes=2", `--node-rank=${host}`, `--master-addr=${hosts.address(0)}`),
      args: ['{"rounds":2}'],
      env: { PHYLLO_SECRET: "open sesame" },
    });
  for (const { exitCode, stdout } of await Promise.all([run(0), run(1)])) {
    expect(Bun.JSONL.parse(stdout)).toMatchObject(Array(4).fill({ backend: "shm+fabric", sum: 10 }));
    expect(exitCode).toBe(0);
  }
}, 120_000);
