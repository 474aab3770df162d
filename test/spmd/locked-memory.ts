// For 2 PEs on an RDMA device, without the capability that lifts the limit on locked memory.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { AtomicArray, Region } from "../../src/index.ts";
import { assertSameBits, pattern, prefixes, tile, tiled } from "../support/collective-model.ts";
import { failure } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const MIB = 2 ** 20;
const LENGTH = 400_000;

const pinnedBytes = () => 1024 * Number(readFileSync("/proc/self/status", "utf8").match(/^VmPin:\s*(\d+)/m)[1]);

/** Leaves room for the buffers of frames, but not for the 2 MiB receive pool of large collectives. */
function limitLockedMemory() {
  const pinned = pinnedBytes();
  const { success, stderr } = Bun.spawnSync([
    "prlimit",
    `--pid=${process.pid}`,
    `--memlock=${(pinned + 1.9 * MIB) | 0}`,
  ]);
  assert.ok(success, String(stderr));
}

await suite(
  {
    async "large collectives go as frames to a member that is at its limit"(world) {
      await world.barrier();
      if (world.pe === 1) limitLockedMemory();
      await assert.rejects(Region.create(world, "u8", 2 * MIB), failure("runtime", /RLIMIT_MEMLOCK/));

      const members = world.worldPes.map((_, pe) => pattern("f32", 1, pe));
      const own = () => tile(new Float32Array(LENGTH), members[world.pe]);
      assertSameBits(await world.allreduce(own()), tiled(prefixes("sum", members).at(-1), LENGTH), "allreduce");
      for (const root of [0, 1]) {
        assertSameBits(await world.broadcastInto(own(), root), tiled(members[root], LENGTH), `broadcast from ${root}`);
      }
    },

    async "an array takes none of the limit, which regions need"(world) {
      const before = pinnedBytes();
      const array = await AtomicArray.create(world, "u8", 2 * MIB);
      if (world.pe === 1) assert.ok(pinnedBytes() - before < MIB);
      await array.free();
    },
  },
  { timeoutMs: 200_000 },
);
