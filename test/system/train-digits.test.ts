import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runJob } from "../support/jobs.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-digits-"));
afterAll(() => rmSync(folder, { recursive: true }));

async function train(config, compression_type, compression_params = {}) {
  const file = join(folder, `${compression_type}.json`);
  writeFileSync(file, JSON.stringify({ gradient_compression: { compression_type, compression_params } }));
  const job = await runJob("examples/train-digits.ts", { config, args: ["--config", file], timeoutMs: 400_000 });
  expect(job).toMatchObject({ exitCode: 0 });
  expect(job.stdout).toMatch(/epoch 3\/3 {2}step \d+\/\d+ {2}loss 0\.\d+/);
  const [, accuracy, before, after] = /accuracy ([\d.]+)%.*compressed (\d+) bytes.* to (\d+)/s
    .exec(job.stdout)
    .map(Number);
  return { accuracy, ratio: after / before };
}

test("the digits example passes 90% on both transports, and compression costs under 2 points", async () => {
  const [whole, sparse, quantized] = await Promise.all([
    train("shm", "None"),
    train("tcp", "TopK", { k: 0.01 }),
    train("tcp", "Quantization", { bits: 8 }),
  ]);
  for (const { accuracy } of [whole, sparse, quantized]) {
    expect(accuracy).toBeGreaterThan(Math.max(90, whole.accuracy - 2));
  }
  expect([whole, sparse, quantized].map(({ ratio }) => ratio.toFixed(2))).toEqual(["1.00", "0.02", "0.25"]);
}, 600_000);
