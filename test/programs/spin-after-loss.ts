// Rank 1 dies while rank 0 spins on a blocking call. Rank 0 then tries the other calls, and prints what each did.
import { AtomicArray, OneSidedRegion, Region } from "../../src/index.ts";
import { hasLostPeer } from "../../src/memory/atomics.ts";
import { initProcessGroup } from "../../src/training/index.ts";
import { spinUntil } from "../support/spmd.ts";

const group = await initProcessGroup();
const [flag, wide] = [await Region.create(group, "u32", 2), await Region.create(group, "f64", 1)];
const array = await AtomicArray.create(group, "i32", 2);
const single = await group.broadcast(OneSidedRegion.create(group, "u32", 1), 1);
const calls = {
  loadSync: () => flag.loadSync(1, 0),
  "loadSync of its own part": () => flag.loadSync(0, 0),
  getSync: () => flag.getSync(1, 0, new Uint32Array(1)),
  getStridedSync: () => flag.getStridedSync(1, 0, new Uint32Array(2), { count: 2 }),
  fetchAddSync: () => flag.fetchAddSync(1, 0, 0),
  fetchOrSync: () => flag.fetchOrSync(1, 0, 0),
  swapSync: () => flag.swapSync(1, 0, 0),
  compareExchangeSync: () => flag.compareExchangeSync(1, 0, 1, 0),
  "fetchAddSync of a float": () => wide.fetchAddSync(1, 0, 0),
  "a one-sided region's loadSync": () => single.loadSync(0),
  "an array's loadSync": () => array.loadSync(1),
  "an array's loadSync of its own part": () => array.loadSync(0),
  "an array's getSync": () => array.getSync(0, 2),
};
// The second use of a part is the one that skips native code.
for (const call of Object.values(calls)) call();
await group.barrier();
if (group.rank === 1) {
  spinUntil(() => flag.loadSync(1, 1) === 1);
  process.kill(process.pid, "SIGKILL");
}

function outcome(call) {
  try {
    call();
    return "returned";
  } catch (error) {
    return `${error.kind ?? error.message} ${error.pes}`;
  }
}

const spin = () => {
  flag.storeSync(1, 1, 1);
  spinUntil(() => calls.loadSync() !== 0, 10);
};
const outcomes = Object.entries({ spin, ...calls }).map(([name, call]) => [name, outcome(call)]);
await group.destroy();
console.log(JSON.stringify({ outcomes: Object.fromEntries(outcomes), failedWorlds: Number(hasLostPeer()) }));
