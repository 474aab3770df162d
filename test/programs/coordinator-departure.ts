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
const background = group.rank === 0 && group.recv(last, 7);

const waits = {
  recv: () => group.recv(last),
  "a chain of recvs": () => group.recv(group.rank + 1),
  "another team": () => other.allreduce(1),
  recvAny: () => group.recvAny(),
  waitUntil: () => flag.waitUntil(0, "==", 1),
  "a promise": () => woken,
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
if (group.rank === 0) console.log(await background, error.message);
assert.deepEqual([await group.allreduce(1), await other.allreduce(1)], [group.size, group.size]);
await group.destroy();
