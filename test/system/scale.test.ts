import { expect, test } from "bun:test";
import { runJob } from "../support/jobs.ts";
import { report } from "./support/common.ts";

test("64 PEs exchange all to all on mapped memory", async () => {
  expect(await report("connections", { pes: 64, config: "shm", timeoutMs: 240_000 })).toEqual({
    size: 64,
    before: 0,
    after: 0,
  });
}, 250_000);

test("64 PEs exchange all to all over libfabric, and connect only to the peers in use", async () => {
  const { size, before, after } = await report("connections", { pes: 64, config: "tcp", timeoutMs: 240_000 });
  expect(size).toBe(64);
  expect(before).toBeLessThan(32);
  expect(after).toBeGreaterThanOrEqual(63);
}, 250_000);

test("200 launches in a row with staggered starts all finish", async () => {
  for (let launch = 0; launch < 200; launch++) {
    const [config, pes] = [launch % 10 < 8 ? "shm" : launch % 2 ? "tcp" : "fabric-shm", 2 + (launch % 3)];
    const result = await runJob("staggered", { pes, config, args: [String(launch)], timeoutMs: 30_000 });
    expect({ launch, ...result }).toEqual({ launch, exitCode: 0, stdout: `${pes}\n`, stderr: "" });
  }
}, 900_000);

test("a put and a get move more than 2 GiB over libfabric", async () => {
  expect(await report("huge", { config: "tcp", timeoutMs: 120_000 })).toEqual([1, 2, 3, 4]);
}, 130_000);
