// Trains until the file named by `stop` exists, checks itself at every step, and reports each commit as a line of JSON.
import assert from "node:assert/strict";
import { existsSync, readdirSync, writeSync } from "node:fs";
import { ElasticSampler, init } from "../../src/horovod/index.ts";

const { stop, config = {}, options } = JSON.parse(process.argv[2]);
const SAMPLES = 101;

const hvd = await init({
  gradient_compression: { compression_type: "TopK", compression_params: { k: 0.25 } },
  ...config,
});
const sampler = new ElasticSampler(hvd, SAMPLES, { seed: 7 });
const digest = (state) => `${Bun.hash(state.weights, Bun.hash(state.uses, state.step))}`;

function report(event, state, more = {}) {
  const [rank, size, events] = [hvd.rank(), hvd.size(), hvd.stats().elasticEvents];
  const line = { event, pid: process.pid, rank, size, events, step: state.step, digest: digest(state), ...more };
  writeSync(1, `${JSON.stringify(line)}\n`);
}

function resources() {
  const count = (folder) => readdirSync(`/proc/self/${folder}`).length;
  return { descriptors: count("fd"), mappings: count("map_files"), resident: process.memoryUsage.rss() };
}

const initial = {
  step: 0,
  progress: { epoch: 0, position: 0 },
  uses: new Int32Array(SAMPLES),
  weights: new Float32Array(4096),
};

let rankBeforeTraining = hvd.rank();

const final = await hvd.elastic(
  initial,
  async (state, commit) => {
    if (state.step > 0 && !options?.checkpoint) assert.equal(rankBeforeTraining ?? -1, -1, "a late worker has no rank");
    rankBeforeTraining = undefined;
    report("start", state, { ...resources(), transport: hvd.team.transport.name });
    const optimizer = hvd.distributedOptimizer(({ weights }) => {
      for (let i = 0; i < weights.length; i++) state.weights[i] -= 0.1 * weights[i];
    });
    while (!(await hvd.team.allreduce(Number(existsSync(stop)), "max"))) {
      for (const batch of sampler.batches(state.progress, 4)) {
        const uses = new Int32Array(SAMPLES);
        for (const sample of batch) uses[sample]++;
        const gradient = state.weights.map((weight, i) => weight + Math.sin(i + (batch[0] ?? 0)));
        const summed = hvd.allreduce("uses", uses, { op: "sum" });
        await optimizer.step({ weights: gradient });
        await summed;
        for (let i = 0; i < SAMPLES; i++) state.uses[i] += uses[i];
        state.step++;
        await commit();
        report("commit", state);
        await Bun.sleep(2);
      }
      assert.deepEqual(state.uses, new Int32Array(SAMPLES).fill(state.progress.epoch), "each sample once an epoch");
    }
    return state;
  },
  options,
);
report("end", final);
await hvd.shutdown();
