// The Horovod layer on two hosts.
import { expect, test } from "bun:test";
import { Hosts } from "../support/hosts.ts";
import { runJob } from "../support/jobs.ts";

const hosts = await Hosts.create(2);

hosts.runSuite("horovod", { placement: [0, 1, 0] });
hosts.runSuite("horovod-optimizer");

/** The bytes that reach the second host while a job takes a few steps with 4 MB of gradients. */
async function traffic(compression_type, compression_params) {
  const before = hosts.received(1);
  const config = JSON.stringify({ gradient_compression: { compression_type, compression_params } });
  const { exitCode } = await runJob("horovod", { launcher: hosts.launcher([0, 1]), args: ["large steps", config] });
  expect(exitCode).toBe(0);
  return hosts.received(1) - before;
}

test("compression takes bytes off the wire", async () => {
  const whole = await traffic("None");
  expect(whole).toBeGreaterThan(12e6);
  expect((await traffic("Fp16")) / whole).toBeCloseTo(0.5, 1);
  expect((await traffic("Quantization")) / whole).toBeCloseTo(0.25, 1);
  expect((await traffic("TopK", { k: 0.01 })) / whole).toBeLessThan(0.03);
  expect((await traffic("RandomK")) / whole).toBeLessThan(0.02);
}, 120_000);

test("hierarchical_allgather sends a host each tensor once, and not once for each of its ranks", async () => {
  const copies = async (hierarchical_allgather) => {
    const before = hosts.received(1);
    const args = ["large allgather", JSON.stringify({ params: { hierarchical_allgather } })];
    expect((await runJob("horovod", { launcher: hosts.launcher([0, 0, 1, 1]), args })).exitCode).toBe(0);
    return (hosts.received(1) - before) / 8e6;
  };
  expect(await copies(true)).toBeWithin(1, 1.2);
  expect(await copies(false)).toBeWithin(2, 2.4);
}, 60_000);

test("hierarchical_allreduce spares a host's ranks their exchanges in pairs", async () => {
  const frames = async (hierarchical_allreduce) => {
    const args = ["frames of a large allreduce", JSON.stringify({ params: { hierarchical_allreduce } })];
    return Number.parseInt((await runJob("horovod", { pes: 4, config: "shm", args })).stdout.match(/\d+$/m)[0], 10);
  };
  expect(await frames(true)).toBeLessThan(await frames(false));
}, 60_000);
