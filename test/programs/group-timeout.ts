// A recv that times out takes nothing, and the group goes on.
import assert from "node:assert/strict";
import { initProcessGroup } from "../../src/training/index.ts";

const group = await initProcessGroup({ timeoutMs: 1000 });
await assert.rejects(group.recv(0, 3), { kind: "communication", pes: [0], message: /rank 0 to send with tag 3/ });
await group.send("late", 0, 3);
console.log(group.worldSize, await group.recv(0, 3));
