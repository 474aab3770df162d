import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { configs, runJob } from "../support/jobs.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-digits-"));
afterAll(() => rmSync(folder, { recursive: true }));

async function train(config, compression_type, compression_params = {}) {
  const file = join(folder, "horovod.json");
  writeFileSync(file, JSON.stringify({ gradient_compression: { compression_type, compression_params } }));
  const job = await runJob("examples/train-digits.ts", { config, args: ["--config", file], timeoutMs: 180_000 });
  expect(job).toMatchObject({ exitCode: 0 });
  const [, accuracy, before, after] = /accuracy ([\d.]+)%.*compressed (\d+) bytes.* to (\d+)/s
    .exec(job.stdout)
    .map(Number);
  return { accuracy, ratio: after / before };
}

for (const config of configs()) {
  test(`the digits example passes 90%, and compression costs under 2 points, on ${config}`, async () => {
    const whole = await train(config, "None");
    const sparse = await train(config, "TopK", { k: 0.01 });
    const quantized = await train(config, "Quantization", { bits: 8 });
    expect(whole.accuracy).toBeGreaterThan(90);
    expect(sparse.accuracy).toBeGreaterThan(whole.accuracy - 2);
    expect(quantized.accuracy).toBeGreaterThan(whole.accuracy - 2);
    expect([whole, sparse, quantized].map(({ ratio }) => ratio.toFixed(2))).toEqual(["1.00", "0.02", "0.25"]);
  }, 600_000);
}
