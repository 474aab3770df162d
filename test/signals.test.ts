// test/system/signals.test.ts runs every case for every way to start a job.
import { expect, test } from "bun:test";
import { describeCases, startJob } from "./support/signals.ts";

describeCases(
  "phyllo run",
  "fixed",
  /a terminal|exits from its|no handler ends|is killed|second Ctrl|SIGUSR1 reaches|stays ignored|descriptors|\/dev\/stdout/,
);
describeCases("init({ pes })", "elastic by a section", /time to save|starts once/);

test.concurrent("a worker's own status of 255 is no signal, so it is not started again", async () => {
  const { status, stderr } = await startJob("phyllo run", "elastic by a variable", { does: "exit 255" }).ended();
  expect([status, stderr]).toEqual([255, expect.stringMatching(/^phyllo: worker \d exited with status 255\n$/)]);
});

test.concurrent("PEs that disagree about the elastic section end the job", async () => {
  const { status, stderr } = await startJob("phyllo run", "elastic by a section", { does: "disagree" }).ended();
  expect([status, stderr]).toEqual([1, expect.stringContaining("Give every PE the same configuration")]);
});

test.concurrent("a job that has opened a fixed world cannot become elastic", async () => {
  const { status, stderr } = await startJob("phyllo run", "elastic by a section", { does: "plain init first" }).ended();
  expect([status, stderr]).toEqual([1, expect.stringContaining("cannot become an elastic one")]);
});
