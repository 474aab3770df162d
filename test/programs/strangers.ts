// A job that prints the port of PE 0's endpoint, and checks its own traffic until its standard input ends.
import assert from "node:assert/strict";
import { activeMessage, init, Region } from "../../src/index.ts";
import { portOf, tapWorldStart } from "../support/strangers.ts";

const tap = tapWorldStart();
const world = await init();
const region = await Region.create(world, "u32", 1024);
const echo = activeMessage(world, "echo", (value) => value);
await world.barrier();

let open = true;
if (world.pe === 0) {
  console.log(portOf(tap.addresses[0]));
  void Bun.stdin.text().then(() => {
    open = false;
  });
}
const other = 1 - world.pe;
for (let round = 1, last = false; !last; round++) {
  last = !(await world.broadcast(open, 0));
  assert.equal(await echo.call(other, round), round);
  assert.equal(await region.fetchAdd(other, 1023, 1), round - 1);
  // This one is large enough to go by RMA with signals.
  const sums = await world.allreduce(new Int32Array(100_000).fill(round));
  assert.deepEqual(sums, new Int32Array(100_000).fill(2 * round));
  await Bun.sleep(10);
}
assert.deepEqual(region.local.subarray(0, 1023), new Uint32Array(1023));
if (world.pe === 0) console.log("unharmed");
