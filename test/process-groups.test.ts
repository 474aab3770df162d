import { expect, test } from "bun:test";
import { CONFIGS, configs, runJob, runSuite } from "./support/jobs.ts";

runSuite("step-coordinator", { pes: [1, 3], configs: ["shm"] });
runSuite("step-coordinator", { pes: [3], configs: ["tcp"], narrow: {} });

for (const config of configs()) {
  test.concurrent(`process groups, their messages, subgroups and backends on ${config}`, async () => {
    const result = await runJob("group-calls", { pes: 3, config, args: [CONFIGS[config].transport] });
    expect(result).toEqual({ exitCode: 0, stdout: "passed\n", stderr: "" });
  });
}

test.concurrent("with no launcher and no variables, a group has one rank, whose recv can time out", async () => {
  expect(await runJob("group-timeout", { launcher: [] })).toEqual({ exitCode: 0, stdout: "1 late\n", stderr: "" });
});
