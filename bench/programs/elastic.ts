// Rank 0 of an elastic job is killed. Prints the seconds from then until the survivors have committed their next step.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { init } from "phyllo/horovod";

const KILL_AT = 5;
const [note] = process.argv.slice(2);
const now = () => performance.timeOrigin + performance.now();

const hvd = await init();
const seconds = await hvd.elastic({ step: 0, weights: new Float32Array(2 ** 18) }, async (state, commit) => {
  const optimizer = hvd.distributedOptimizer(({ weights }) => {
    for (let i = 0; i < weights.length; i++) state.weights[i] += weights[i];
  });
  const gradients = { weights: new Float32Array(state.weights.length).fill(1) };
  while (state.step <= KILL_AT) {
    if (state.step === KILL_AT && hvd.rank() === 0 && hvd.stats().elasticEvents === 0) {
      writeFileSync(note, `${now()}`);
      process.kill(process.pid, "SIGKILL");
    }
    await optimizer.step(gradients);
    state.step++;
    await commit();
  }
  const elapsed = (now() - Number(readFileSync(note, "utf8"))) / 1000;
  assert(
    state.weights.every((weight) => Math.round(weight) === KILL_AT + 1),
    "a step was lost or taken twice",
  );
  return elapsed;
});
const slowest = await hvd.team.allreduce(seconds, "max");
if (hvd.rank() === 0) console.log(slowest);
