// test/system/signals.test.ts runs every case for every way to start a job.
import { expect, test } from "bun:test";
import { describeCases, startJob } from "./support/signals.ts";

describeCases("phyllo run", "fixed");
describeCases("init({ pes })", "elastic by a section", /time to save|still reaches|starts once/);

test.concurrent("a worker's own status of 255 is no signal, so it is not started again", async () => {
  const { status, stderr } = await startJob("phyllo run", "elastic by a variable", { does: "exit 255" }).ended();
  expect([status, stderr]).toEqual([255, expect.stringMatching(/^phyllo: worker \d exited with status 255\n$/)]);
});

test.concurrent("PEs that disagree about the elastic section end the job", async () => {
  const { status, stderr } = await startJob("phyllo run", "elastic by a section", { does: "disagree" }).ended();
  expect([status, stderr]).toEqual([1, expect.stringContaining("Give every PE the same configuration")]);
});
