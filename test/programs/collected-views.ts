// Garbage views pile up beside large allocations, so the engine collects them at moments of its own choosing.
import assert from "node:assert/strict";
import { AtomicArray, init } from "phyllo";

const world = await init();
for (let round = 0; round < 1000; round++) {
  using array = await AtomicArray.create(world, "i32", 100, { fill: round });
  const indices = new Uint32Array(1_200_000);
  indices[indices.length - 1] = 100;
  await assert.rejects(async () => array.batchAdd(indices, 1), { kind: "tensor" });
  await world.barrier();
  assert.deepEqual(await array.get(0, 100), new Int32Array(100).fill(round));
}
