// Rank 0 stays in `train` for longer than `timeoutMs` after its last commit. With an argument, it then dies once.
import { existsSync, writeFileSync } from "node:fs";
import { readCheckpoint } from "../../src/horovod/elastic/checkpoint.ts";
import { init } from "../../src/horovod/index.ts";

const TIMEOUT_MS = 2000;
const hvd = await init({}, { timeoutMs: TIMEOUT_MS });
const dies = process.argv.length > 2;

let calls = 0;
const train = async (state, commit) => {
  calls++;
  for (; state.step < 3; await commit()) state.step++;
  if (hvd.rank() > 0 || existsSync("killed")) return;
  await Bun.sleep(dies ? 100 : 2 * TIMEOUT_MS);
  if (!dies) return;
  writeFileSync("killed", "");
  process.kill(process.pid, "SIGKILL");
};
await hvd.elastic({ step: 0 }, train, { checkpoint: "run.ckpt", checkpointEvery: 2 });
if (hvd.rank() === 0) console.log(calls > 1 ? "recovered" : "unbroken", (await readCheckpoint("run.ckpt")).commits);
