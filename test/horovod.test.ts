import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { configs, runJob, runSuite } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

runSuite("horovod", { pes: [1, 3], configs: ["shm"] });
runSuite("horovod", { pes: [3], configs: ["tcp"], narrow: {} });
// From 4 ranks on Fp16 is summed in shares, and from 5 on 8-bit quantization too.
runSuite("horovod-optimizer", { pes: [1, 5], configs: ["shm"], narrow: { shm: [5] } });
runSuite("horovod-optimizer", { pes: [3], configs: ["tcp"], narrow: {} });

const folder = mkdtempSync(join(tmpdir(), "phyllo-horovod-"));
afterAll(() => rmSync(folder, { recursive: true }));

const play = (scene, config = {}, options = {}) =>
  runJob("horovod", { args: [scene, JSON.stringify(config)], cwd: folder, timeoutMs: 15_000, ...options });
const readTrace = (name, ending = "") => JSON.parse(readFileSync(join(folder, name), "utf8") + ending);

for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
  test.concurrent(`a program may end without shutdown, and a second init is an error, on ${config}`, async () => {
    const { exitCode, stdout, stderr } = await play("no shutdown", {}, { config });
    expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: "" });
    expect(stdout).toContain("0/2 0/2 2 configuration");
    expect(stdout).toContain("1/2 1/2 2 configuration");
  });
}

test.concurrent("a rank whose program ends fails the tensors that wait for it", async () => {
  const { exitCode, stderr } = await play("one ends early");
  expect(stderr).toContain("rank 1 ended without submitting 'lonely'");
  expect(exitCode).toBe(1);
});

test.concurrent("a rank whose program ends fails a collective on hvd.team too", async () => {
  const { exitCode, stderr } = await play("one skips a barrier");
  expect(stderr).toMatch(/barrier.*shutdown|shutdown.*barrier/);
  expect(exitCode).toBe(1);
});

test.concurrent("a stall report lists each name and the ranks that lack it, and the job goes on", async () => {
  const { exitCode, stderr } = await play("stall", {}, { pes: 3, env: { HOROVOD_STALL_CHECK_TIME_SECONDS: "0.1" } });
  expect(stderr).toContain('"a" is missing from ranks 1-2');
  expect(stderr).toContain('"b" is missing from rank 2');
  expect(exitCode).toBe(0);
});

test.concurrent("the world's own limits apply to names that never match", async () => {
  const { exitCode, stderr } = await play("names differ", {}, { settings: { stallWarningMs: 200, timeoutMs: 2000 } });
  expect(stderr).toMatch(/waited 0.2 s .*\n {2}"loss 0" is missing from rank 1/);
  expect(stderr).toMatch(/DistributedError.*waited 2 s/);
  expect(exitCode).toBe(1);
});

test.concurrent("a rank that is computing cannot hide a stall", async () => {
  const { exitCode, stderr } = await play("busy", { stall_check: { shutdown_time_seconds: 0.05 } });
  expect(stderr).toContain('"a" is missing from rank 1 (no answer from rank 1)');
  expect(exitCode).toBe(1);
});

test.concurrent("the timeline shows each tensor's stages on each rank", async () => {
  const { stdout } = await play("timeline", { timeline: { filename: "plain.json" } });
  const events = readTrace("plain.json");
  const tracks = events.filter((event) => event.name === "thread_name");
  expect(tracks.map((track) => track.args.name).sort()).toEqual(['"}],\n\\', '"}],\n\\', "plain", "plain"]);
  const stages = ["NEGOTIATE_ALLREDUCE", "MEMCPY_IN_FUSION_BUFFER", "ALLREDUCE", "MEMCPY_OUT_FUSION_BUFFER"];
  for (const { pid, tid } of tracks) {
    const spans = events.filter((event) => event.ph === "X" && event.pid === pid && event.tid === tid);
    expect(spans.map((span) => span.name)).toEqual(new Array(10).fill(stages).flat());
    expect(spans.slice(1).every((span, index) => span.ts >= spans[index].ts + spans[index].dur - 1e-6)).toBe(true);
  }
  expect(events.filter((event) => event.ph !== "M").length).toBe(160);
  expect(stdout.match(/\b80\b/g).length).toBe(2);
});

test.concurrent("the timeline honours mark_cycles, sampling_rate and include_memory", async () => {
  const timeline = { filename: "sampled.json", mark_cycles: true, sampling_rate: 0.3, include_memory: true };
  await play("timeline", { timeline }, { pes: 1 });
  const named = (name) => readTrace("sampled.json").filter((event) => event.name === name);
  expect(["CYCLE_START", "ALLREDUCE", "memory"].map((name) => named(name).length)).toEqual([3, 6, 3]);
  expect(named("memory")[0].args).toMatchObject({ fusion_buffer: 8, resident: expect.any(Number) });
});

test.concurrent("the timeline is readable after a crash", async () => {
  const config = { gradient_compression: { compression_type: "Fp16" } };
  const { exitCode } = await play("crash", config, { env: { HOROVOD_TIMELINE: "crash.json" } });
  expect(exitCode).not.toBe(0);
  expect(readTrace("crash.json", "]").filter((event) => event.name === "DECOMPRESS").length).toBe(2);
});

test.concurrent("a timeline that cannot be written fails init", async () => {
  const { exitCode, stderr } = await play("timeline", { timeline: { filename: "missing/trace.json" } });
  expect(stderr).toMatch(/timeline\.filename: could not write the trace .*missing/);
  expect(exitCode).toBe(1);
});
