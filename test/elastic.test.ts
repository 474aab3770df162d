import { afterAll, describe, expect, test } from "bun:test";
import { mkdtempSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ElasticJob, flagsOf, killSome, seeded } from "./support/elastic.ts";
import { CLI, CONFIGS, configs, programPath, runJob } from "./support/jobs.ts";
import { byMatrix, WIDE } from "./support/matrix.ts";
import { stateOf } from "./support/processes.ts";

describe.concurrent("an elastic job", () => {
  for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
    test(`goes through kills, growth and shrinking with one history on ${config}`, async () => {
      await using job = new ElasticJob();
      const timeline = { filename: join(job.folder, "timeline.json"), sampling_rate: 0.01 };
      const flags = flagsOf({ pes: 2, "min-np": 1, "max-np": 3, ...CONFIGS[config] });
      const { child } = job.start(flags, { config: { timeline } });
      await job.settle(2);
      child.kill("SIGTTIN");
      await job.settle(3);
      child.kill("SIGTTIN");
      await job.until("the refusal", () => job.stderr.includes("stays at 3"));
      const random = seeded(5);
      for (let changes = 0; changes < byMatrix(2, 4); ) changes += await killSome(job, random);
      child.kill("SIGTTOU");
      await job.settle(2);
      expect(await job.finish()).toEqual([0]);
      job.expectOneHistory();
      expect(job.reports[0].transport).toBe(CONFIGS[config].transport);
      const events = JSON.parse(readFileSync(timeline.filename, "utf8"));
      expect(events.find(({ name }) => name === "WORKERS_JOINED").args).toMatchObject({ generation: 2, workers: 3 });
      expect(events.findLast(({ name }) => name === "WORKERS_LOST").args).toMatchObject({ lost: 1, workers: 2 });
    }, 120_000);
  }

  test("that is wholly killed resumes from its checkpoint, and refuses a truncated one", async () => {
    await using job = new ElasticJob();
    const options = { checkpoint: join(job.folder, "saved/run.ckpt") };
    const first = job.start(["-n", "2", "--min-np", "1"], { options });
    await job.until("step 20", () => job.step >= 20);
    // Reports that a killed launcher has not passed on are lost, so it first catches up with workers that stand still.
    const workers = job.workers;
    for (const pid of workers) process.kill(pid, "SIGSTOP");
    await job.until("the workers' stop", () => workers.every((pid) => stateOf(pid) === "T"));
    const saved = Number(readFileSync(options.checkpoint).readBigUInt64LE(12));
    await job.until("the last reports", () => job.step >= saved - 1);
    first.child.kill("SIGKILL");
    await first.ended;
    const [step, count] = [job.step, job.reports.length];
    const second = job.start(["-n", "1", "--min-np", "1"], { options });
    await job.settle(1);
    expect(job.reports[count].step).toBeOneOf([step, step + 1]);
    expect(await job.finish([second])).toEqual([0]);
    job.expectOneHistory();

    truncateSync(options.checkpoint, 100);
    expect(await job.start(["-n", "2", "--min-np", "1"], { options }).ended).toBe(1);
    expect(job.stderr).toContain("is truncated: it has 100 of its");
    expect(readFileSync(options.checkpoint).length).toBe(100);
  });
});

describe.concurrent("elastic training", () => {
  const folder = mkdtempSync(join(tmpdir(), "phyllo-elastic-"));
  afterAll(() => rmSync(folder, { recursive: true }));

  const run = (fault, { config = {}, ...options } = {}) =>
    runJob("elastic-faults", {
      cwd: mkdtempSync(join(folder, "run-")),
      args: [fault, JSON.stringify(config)],
      env: { PHYLLO_MIN_NP: "1" },
      ...options,
    });
  const failure = (pattern, exitCode = 1) => ({ exitCode, stdout: "", stderr: expect.stringMatching(pattern) });
  const elastic = (section) => ({ config: { elastic: section } });

  test("survives the loss of rank 0 in a commit and of the next in the recovery", async () => {
    expect(await run("in commit", { pes: 4 })).toMatchObject({ exitCode: 0, stdout: "012345 by 2 after 2\n" });
  });

  test("runs a program that never calls elastic once, and does not retry one that cannot start", async () => {
    expect(await run("no elastic")).toEqual({ exitCode: 0, stdout: "2\n2\n", stderr: "" });
    expect(await run("before init")).toEqual(failure(/no such flag[\s\S]*worker [01] exited with status 1\n$/));
  });

  test("ends at a bug or an abort, and does not retry it", async () => {
    expect(await run("bug")).toEqual(failure(/phyllo: rank 1 threw TypeError: no such layer\n$/));
    expect(await run("abort")).toEqual(failure("rank 1 aborted the job: out of patience", 7));
  });

  test("never starts over in silence when the last commit is lost", async () => {
    expect(await run("lose all", { pes: 1 })).toEqual(failure("every worker that held the last commit was lost"));
  });

  test("refuses counts that do not fit, and a program that is not Horovod's", async () => {
    expect(await run("none", { env: { PHYLLO_MAX_NP: "1" } })).toEqual(failure("when its maximum is 1", 2));
    expect(await run("none", { env: { PHYLLO_MIN_NP: "3" } })).toEqual(failure("when its minimum is 3"));
    expect(await runJob("bootstrap", { env: { PHYLLO_MIN_NP: "1" } })).toEqual(failure("phyllo/horovod"));
  });

  test("ends when its output's reader leaves, even after training", async () => {
    const command = [process.execPath, CLI, "run", "--min-np=1", programPath("elastic-faults"), "prints on"];
    const { exitCode } = await Bun.$`bash -o pipefail -c ${'timeout 30 "$@" | head -n 1'} - ${command}`
      .nothrow()
      .quiet();
    expect(exitCode).toBe(141);
  });

  if (!WIDE) return;

  test("loses a worker to an error that nothing awaits", async () => {
    expect(await run("stray error")).toMatchObject({ exitCode: 0, stdout: "012345 by 1 after 1\n" });
  });

  test("survives a kill before init, and one between init and elastic", async () => {
    expect(await run("killed before init")).toMatchObject({ exitCode: 0, stdout: "012345 by 2 after 0\n" });
    expect(await run("killed before elastic")).toMatchObject({ exitCode: 0, stdout: "012345 by 1 after 1\n" });
  });

  test("goes back if a worker is lost when the others have finished", async () => {
    expect(await run("at the end")).toMatchObject({ exitCode: 0, stdout: "012345 by 1 after 1\n" });
  });

  test("drops the gradients and residuals since the last commit", async () => {
    const gradient_compression = { compression_type: "TopK", compression_params: { k: 0.5 } };
    const config = { gradient_compression, backward_passes_per_step: 2 };
    expect(await run("accumulate", { config })).toMatchObject({ exitCode: 0, stdout: "012345 by 1 after 1\n" });
  });

  test("gives up on a crash that keeps coming back", async () => {
    const env = { PHYLLO_MIN_NP: "1", PHYLLO_TEST_CHECKPOINT: "run.ckpt" };
    expect(await run("crash", { pes: 1, env })).toEqual(failure("reset 10 times in a row with no new commit"));
  });

  test("stops at its reset limit", async () => {
    const env = { PHYLLO_MIN_NP: "1", PHYLLO_RESET_LIMIT: "1" };
    expect(await run("lose two", { pes: 3, env })).toEqual(failure("rank 0 was lost, .* reset limit of 1"));
  });

  test("starts from the configuration alone, and runs without one too", async () => {
    const alone = { env: {}, launcher: [], ...elastic({ min_workers: 2, initial_workers: 3 }) };
    expect(await run("none", alone)).toEqual({ exitCode: 0, stdout: "012345 by 3 after 0\n", stderr: "" });
    expect(await run("none", { env: {} })).toEqual({ exitCode: 0, stdout: "012345 by 2 after 0\n", stderr: "" });
  });

  test.serial("replaces a worker that stays suspended", async () => {
    const result = await run("suspend", elastic({ health_check_interval: 0.1 }));
    expect(result).toMatchObject({ exitCode: 0, stdout: expect.stringMatching("^012345") });
    expect(result.stderr).toContain("(rank 1) stayed suspended");
  });

  // Alone, as its workers must also start within the time-out.
  test.serial("waits below its minimum, and then says why it fails", async () => {
    const options = { env: {}, ...elastic({ min_workers: 2, state_broadcast_timeout: 2 }) };
    const reason = /rank 1 was lost, and after 2 s the job still had 1 worker\(s\), below its minimum of 2/;
    expect(await run("newcomers crash", options)).toEqual(failure(reason));
  });
});
