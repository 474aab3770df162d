import { expect, test } from "bun:test";
import { Hosts } from "../support/hosts.ts";
import { configs, runJob, runSuite } from "../support/jobs.ts";

const env = { PHYLLO_TEST_RUNS: "20" };
const TIME_LIMIT = 180_000;

runSuite("collectives-model", { pes: [4, 5, 6, 7], configs: ["shm"], env });
runSuite("collectives-model", { pes: [1, 3, 4, 6, 7, 8], configs: ["tcp"] });
runSuite("collectives", { pes: [1, 2, 8], configs: ["tcp"] });
runSuite("collectives-model", { pes: [3], configs: ["fabric-shm"], env });

const hosts = await Hosts.create(3);
for (const placement of [
  [0, 0, 1, 1, 2, 2],
  [0, 0, 0, 0, 0, 1, 2],
  [0, 1, 0, 1, 0],
]) {
  hosts.runSuite("collectives-model", { name: `collectives-model on hosts ${placement}`, placement, env });
}

test.each([
  ["allreduce", 1],
  ["broadcastInto", 1],
  ["allgatherFlat", 0.5],
])(
  "%s sends a host its data once, however many PEs are there",
  async (name, share) => {
    const bytes = 16 << 20;
    const before = hosts.received(1);
    const launcher = hosts.launcher([0, 0, 0, 0, 1, 1, 1, 1]);
    const { stdout, stderr } = await runJob("collective-large", { launcher, args: [name, String(bytes / 4)] });
    expect(stdout, stderr).toContain("correct");
    expect((hosts.received(1) - before) / bytes).toBeWithin(share, 1.2 * share);
  },
  TIME_LIMIT,
);

test.each(configs())(
  "an allreduce above 2 GiB on %s",
  async (config) => {
    const args = ["allreduce", String(2 ** 29 + 1_000_003)];
    const { stdout, stderr } = await runJob("collective-large", { pes: 2, config, args, timeoutMs: TIME_LIMIT });
    expect(stdout, stderr).toContain("correct");
  },
  TIME_LIMIT,
);
