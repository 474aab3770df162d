import { expect, test } from "bun:test";
import { configs, runJob } from "./jobs.ts";
import { byMatrix } from "./matrix.ts";

/** Registers a test for each way to wait for a worker that has thrown. The pattern is rank 0's error. */
export function testDepartures(waits: Record<string, RegExp>) {
  for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
    for (const [wait, message] of Object.entries(waits)) {
      test.concurrent(`a worker's exception ends the others' wait for ${wait} on ${config}`, async () => {
        const { stdout, ...rest } = await runJob("coordinator-departure", { pes: 3, config, args: [wait] });
        expect(rest).toEqual({ exitCode: 0, stderr: "" });
        expect(stdout).toStartWith("later ");
        expect(stdout).toMatch(message);
      });
    }
  }
}
