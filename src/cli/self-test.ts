// The job that `phyllo doctor` runs: a write, an atomic, a message and a collective between two PEs.
import assert from "node:assert/strict";
import { activeMessage, init, Region } from "../index.ts";

const world = await init();
const peer = 1 - world.pe;
const region = await Region.create(world, "u32", 2);
const identify = activeMessage(world, "identify", () => world.pe);

await region.put(peer, 0, Uint32Array.of(world.pe + 1));
await region.fetchAdd(0, 1, 1);
await world.barrier();
assert.equal(region.local[0], peer + 1);
assert.equal(await region.load(0, 1), 2);
assert.equal(await identify.call(peer), peer);
assert.equal(await world.allreduce(world.pe + 1), 3);
if (world.pe === 0) console.log(world.transport.provider ?? "mapped memory");
await world.shutdown();
