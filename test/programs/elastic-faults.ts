// Counts to 6 under `elastic`, with the fault that the first argument names. The second is Horovod's configuration.
import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { init } from "../../src/horovod/index.ts";

const [fault, config = "{}"] = process.argv.slice(2);
const die = () => process.kill(process.pid, "SIGKILL");
/** True the first time in the whole job. */
const once = (name) => !existsSync(name) && !writeFileSync(name, "");

if (existsSync("no newcomers")) await Bun.sleep(60_000);
if (existsSync("newcomers crash")) process.exit(3);
if (fault === "before init") throw new SyntaxError("no such flag");
if (fault === "killed before init" && process.argv0.endsWith("-1")) die();
const hvd = await init(JSON.parse(config));
if (fault === "killed before elastic") {
  if (hvd.rank() === 0) once("no newcomers");
  while (!existsSync("no newcomers")) await Bun.sleep(1);
  if (hvd.rank() === 1) die();
  await assert.rejects(hvd.team.barrier(), { kind: "network" });
}
if (fault === "no elastic") {
  console.log(await hvd.team.allreduce(1));
  await hvd.shutdown();
  process.exit(0);
}

let applied = [];
let oldTeam = null;
const optimizer = hvd.distributedOptimizer(({ x }) => (applied = [...x]));

async function inject(step, rank, commit) {
  if (fault === "bug" && step === 2 && rank === 1) throw new TypeError("no such layer");
  if (fault === "abort" && step === 2 && rank === 1) hvd.team.abort("out of patience", 7);
  if (fault === "stray error" && step === 2 && rank === 1 && once("no newcomers")) {
    Promise.reject(new Error("nobody awaits this"));
    await Bun.sleep(5000);
  }
  if (fault === "crash" && step === 2) process.exit(5);
  if (fault === "suspend" && step === 2 && rank === 1 && once("suspended")) process.kill(process.pid, "SIGSTOP");
  if (fault === "lose all" && step === 2) die();
  if (fault === "lose two" && step > 0 && step % 2 === 0 && rank === 0 && once(`step ${step}`)) die();
  if (fault.includes("newcomers") && step === 2 && rank === 1 && once(fault)) die();
  if (fault === "in commit" && step === 2 && rank === 0 && once("no newcomers")) {
    commit();
    die();
  }
  if (fault === "accumulate" && step === 2 && !existsSync("no newcomers")) {
    await optimizer.step({ x: Float32Array.of(0, 50) });
    await optimizer.step({ x: Float32Array.of(100, 0) });
    await optimizer.step({ x: Float32Array.of(1000, 1000) });
    await hvd.team.barrier();
    if (rank === 0 && once("no newcomers")) die();
    await hvd.allreduce("never", new Float32Array(1));
  }
}

async function train(state, commit) {
  if (oldTeam) await assert.rejects(oldTeam.barrier(), { recoverable: true });
  if (oldTeam && fault === "in commit" && hvd.size() === 3 && hvd.rank() === 0) die();
  oldTeam = hvd.team;
  while (state.steps.length < 6) {
    const step = state.steps.length;
    state.steps.push(step);
    await inject(step, hvd.rank(), commit);
    await commit();
  }
  if (fault === "at the end" && hvd.rank() === 1 && once("no newcomers")) die();
  if (fault === "accumulate") {
    assert.deepEqual(optimizer.residuals(), {});
    for (const _ of [1, 2]) await optimizer.step({ x: Float32Array.of(1, 0) });
    assert.deepEqual(applied, [2, 0]);
  }
  return state.steps.join("");
}

const result = await hvd.elastic({ steps: [] }, train, { checkpoint: process.env.PHYLLO_TEST_CHECKPOINT });
await assert.rejects(hvd.elastic({}, train), { message: /only once/ });
const size = await hvd.team.allreduce(1);
if (hvd.rank() === 0) console.log(`${result} by ${size} after ${hvd.stats().elasticEvents}`);
if (fault === "prints on") for (let line = 0; line < 6000; line++, await Bun.sleep(10)) console.log(line);
