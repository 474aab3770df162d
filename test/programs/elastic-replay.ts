// Counts to 30 with a checkpoint at every 10th commit. Every worker dies at the step that the first argument names,
// which a second argument moves on by that much at each start.
import { appendFileSync, statSync } from "node:fs";
import { init } from "../../src/horovod/index.ts";

const [fatalStep, advance = 0] = process.argv.slice(2).map(Number);
const hvd = await init();

async function train(state, commit) {
  if (hvd.rank() === 0) {
    console.log(`from ${state.step}`);
    appendFileSync("starts", ".");
  }
  await hvd.team.barrier();
  const end = fatalStep + advance * (statSync("starts").size - 1);
  while (state.step < 30) {
    if (state.step === end) process.kill(process.pid, "SIGKILL");
    state.step++;
    await commit();
  }
}

await hvd.elastic({ step: 0 }, train, { checkpoint: "run.ckpt", checkpointEvery: 10 });
