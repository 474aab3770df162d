// Trains with compression, two passes to a window and a commit after each pass, and prints each residual at the end.
// The arguments say when rank 2 is killed, and how many steps to take.
import assert from "node:assert/strict";
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { DistributedSampler, ElasticSampler, init } from "../../src/horovod/index.ts";

const [when, steps = "10"] = process.argv.slice(2);
const hvd = await init({
  gradient_compression: { compression_type: "Threshold", compression_params: { threshold: 1000 } },
  backward_passes_per_step: 2,
});

const isLate = existsSync("killed");
if (hvd.rank() === 0) writeFileSync("log", "");
if (isLate) {
  assert.deepEqual([hvd.rank(), hvd.size(), hvd.team.pe], [-1, 1, 0]);
  assert.equal(await hvd.broadcastObject("seed", 7, 0), 7);
  assert.equal(new DistributedSampler(hvd, 3, { remainder: "uneven" }).indices(0).length, 3);
  const batches = new ElasticSampler(hvd, 3, { shuffle: false }).batches({ epoch: 0, position: 0 }, 2);
  assert.deepEqual([...batches], [Uint32Array.of(0, 1), Uint32Array.of(2)]);
}

const flat = new Float32Array(2);
const optimizer = hvd.distributedOptimizer(() => {});
/** The step at which this worker began to add to its residual. */
let first: number | undefined;

const held = await hvd.elastic(
  { step: 0, flat, last: flat.subarray(1) },
  async (state, commit) => {
    first ??= state.step;
    // Until the replacement has entered, commits go on with no step.
    const isWhole = () => !existsSync("killed") || hvd.size() === 3 || state.step < 5;
    while (state.step < Number(steps)) {
      if (hvd.stats().elasticEvents > 0 && !isWhole()) await Bun.sleep(5);
      else {
        // Nothing reaches the threshold, so the residual is the sum of all the passes.
        assert.equal(await optimizer.step({ x: Float32Array.of(1) }), state.step % 2 === 1);
        state.flat[1] = ++state.step;
        if (hvd.rank() === 0) appendFileSync("log", `${state.step}\n`);
        if (when !== "never" && state.step === 4 && hvd.stats().elasticEvents === 0) await kill(commit);
      }
      await commit();
      assert.equal(state.last[0], state.step);
    }
    return optimizer.residuals().x[0];
  },
  { checkpoint: process.env.PHYLLO_TEST_CHECKPOINT },
);

async function kill(commit) {
  // Rank 1 is then the one survivor that has not called the commit.
  if (when === "amid a commit" && hvd.rank() === 1) await hvd.allreduce("never", new Float32Array(1));
  if (when === "behind a commit" && hvd.rank() === 1) {
    // Rank 1 has called it, but does not learn before the loss that the others have too.
    const pending = commit();
    Bun.sleepSync(200);
    await pending;
  }
  if (hvd.rank() !== 2) return;
  writeFileSync("killed", "");
  if (when === "behind a commit") await Bun.sleep(20);
  if (when !== "before a commit") commit();
  await Bun.sleep(20);
  process.kill(process.pid, "SIGKILL");
}

const all = await hvd.team.allgather(`${held} from ${first}`);
if (hvd.rank() === 0)
  console.log(`${all.join(", ")}; logged ${new Set(readFileSync("log", "utf8").match(/\d+/g)).size}`);
