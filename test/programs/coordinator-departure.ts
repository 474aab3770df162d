// In step 2, the last rank throws while the others wait for it in the way that the argument names.
import assert from "node:assert/strict";
import { activeMessage, Region } from "../../src/index.ts";
import { initProcessGroup, StepCoordinator } from "../../src/training/index.ts";

const group = await initProcessGroup();
const last = group.size - 1;
const other = await group.split(0);
const flag = await Region.create(group, "u32", 1);
const { promise: woken, resolve } = Promise.withResolvers();
const wake = activeMessage(group, "wake", () => resolve());
// This began before the step, and a later message ends it.
const background = group.rank === 0 && !process.argv[2].includes("earlier") && group.recv(last, 7);
const prefetched = group.rank !== last && process.argv[2] === "an earlier recv" && group.recv(last);
/** Long enough for the last rank to go on without the others. */
const slowly = (call) => woken.then(() => Bun.sleep(50)).then(call);
const noSum = (team) =>
  Promise.any([team.allreduce(1), team.allreduce(1)]).then(assert.fail, ({ errors }) => Promise.reject(errors[0]));

const waits = {
  recv: () => group.recv(last),
  "a chain of recvs": () => group.recv(group.rank + 1),
  "another team": () => other.allreduce(1),
  recvAny: () => group.recvAny(),
  waitUntil: () => flag.waitUntil(0, "==", 1),
  "a promise": () => woken,
  "an earlier recv": () => prefetched,
  "late collectives": () => slowly(() => noSum(group)),
  "late collectives on another team": () => slowly(() => noSum(other)),
  "an inner loop": () => Array.fromAsync(new StepCoordinator(group).epoch([1])),
};

async function train() {
  for await (const step of new StepCoordinator(group).epoch([1, 2, 3])) {
    if (step === 2 && group.rank === last) throw new RangeError("a bad batch");
    if (step === 2) await waits[process.argv[2]]();
  }
}

const error = await train().catch((error) => error);
if (group.rank === last) {
  assert.ok(error instanceof RangeError);
  wake.sendAll();
  await group.send("later", 0, 7);
} else assert.equal(error.kind, "parallelism");
if (group.rank === 0) console.log(await (background || group.recv(last, 7)), error.message);
assert.deepEqual(await Promise.all([group.allreduce(1), other.allreduce(1)]), [group.size, group.size]);
await group.destroy();
