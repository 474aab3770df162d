// Averages STEP over the workers until the file named by $STOP exists, so that the result shows who took part.
import { existsSync } from "node:fs";
import { init } from "../../src/horovod/index.ts";

const STEP = 1;

const { START } = process.env;
if (START) console.log("starting");
while (START && !existsSync(START)) await Bun.sleep(10);

const hvd = await init();
const mean = await hvd.elastic({ sum: 0, steps: 0 }, async (state, commit) => {
  console.log(`${hvd.size()} workers`);
  do {
    state.sum += await hvd.team.allreduce(STEP, "mean");
    state.steps++;
    await commit();
    await Bun.sleep(10);
  } while (!(await hvd.team.allreduce(Number(existsSync(process.env.STOP)), "max")));
  return state.sum / state.steps;
});
console.log(`mean ${mean}`);
