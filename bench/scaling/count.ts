// Prints, as JSON, the most that any PE sends in each operation of the model, and the most memory that any holds.
import { activeMessage, init } from "phyllo";
import { residentBytes } from "../harness/tools.ts";
import { operations, type Traffic } from "./operations.ts";

export interface Counts {
  /** In the order of the operations. */
  traffic: Traffic[];
  /** Resident bytes after the first barrier, and after a message to every PE. */
  memory: { idle: number; connected: number };
}

const world = await init();
const most = (value: number) => world.allreduce(value, "max");

await world.barrier();
const idle = await most(residentBytes("VmRSS"));
await activeMessage(world, "greet", () => {}).callAll();
await world.barrier();
const counts: Counts = { traffic: [], memory: { idle, connected: await most(residentBytes("VmRSS")) } };

for (const { prepare } of operations) {
  const call = prepare(world);
  // A first call also sets up what later ones reuse, such as pre-posted buffers.
  await call();
  await world.barrier();
  const before = world.stats();
  await call();
  const after = world.stats();
  const frames = await most(after.framesSent - before.framesSent);
  counts.traffic.push({ frames, bytes: await most(after.bytesSent - before.bytesSent) });
}
if (world.pe === 0) console.log(JSON.stringify(counts));
