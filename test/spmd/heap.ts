// Runs with a static heap of 8 MiB.
import assert from "node:assert/strict";
import { COMPRESSOR_NAMES } from "../../src/base/generated/compressor.ts";
import { OneSidedRegion, Region } from "../../src/index.ts";
import { native } from "../../src/native/index.ts";
import { failure } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const MIB = 2 ** 20;

/** Runs the gradient kernels of one compressor on arrays from `make`, and returns what was sent and what stayed. */
function compressIn(make: (length: number) => Float32Array, code: number): number[][] {
  const [values, residual, sum, room] = [1500, 1500, 1500, 2000].map(make);
  const payload = new Uint8Array(room.buffer, room.byteOffset + 1, room.byteLength - 1);
  values.set(values.map((_, index) => Math.sin(index) ** 9 * 9));
  const size = native.gradientCompress(code, 2, 1, values, residual, payload);
  assert.equal(native.gradientAddDecompressed(code, 2, payload, sum), size);
  assert.ok(sum.some(Boolean) && native.gradientAccumulate(sum, values));
  native.gradientDivide(sum, 2);
  return [[...sum], [...residual]];
}

await suite(
  {
    async "the gradient kernels work on heap memory and on a SharedArrayBuffer"(world) {
      const region = await Region.create(world, "f32", 6500 * COMPRESSOR_NAMES.length);
      let used = 0;
      const inRegion = (length: number) => {
        used += length;
        return region.local.subarray(used - length, used);
      };
      const inShared = (length: number) => new Float32Array(new SharedArrayBuffer(4 * length));
      for (const code of COMPRESSOR_NAMES.keys()) {
        const expected = compressIn((length) => new Float32Array(length), code);
        assert.deepEqual(compressIn(inRegion, code), expected);
        assert.deepEqual(compressIn(inShared, code), expected);
      }
      await region.free();
    },

    async "freed memory is used again at once, as zeros"(world) {
      for (let round = 0; round < 6; round++) {
        const region = await Region.create(world, "u8", 8 * MIB);
        assert.ok(Buffer.alloc(8 * MIB).equals(region.local));
        region.local.fill(1);
        if (round % 2) await region.free();
        else region.release();
        await world.barrier();
      }
    },

    async "unreachable buffers are collected before a refusal"(world) {
      for (let round = 0; round < 12; round++) {
        world.buffer("u8", 2 * MIB);
        await world.yield();
      }
      await (await Region.create(world, "u8", 8 * MIB)).free();
    },

    async "memory that has left its `using` scope is taken back before a refusal"(world) {
      for (let round = 0; round < 4; round++) {
        using region = await Region.create(world, "u8", 6 * MIB);
        region.local.fill(1);
        await world.barrier();
      }
      await (await Region.create(world, "u8", 8 * MIB)).free();
      for (let round = 0; round < 4; round++) {
        using own = OneSidedRegion.create(world, "u8", 6 * MIB);
        await own.store(0, own.local[1]);
      }
    },

    async "one PE's lack of memory rejects create on all, with the sizes and the setting"(world) {
      const last = world.size - 1;
      const hog = world.pe === last ? OneSidedRegion.create(world, "u8", 7 * MIB) : undefined;
      const refusal = new RegExp(
        `PE ${last} could not allocate 2 MiB: its static heap of 8 MiB has 1 MiB free. Raise heapSize`,
      );
      await assert.rejects(Region.create(world, "u8", 2 * MIB), failure("runtime", refusal));
      hog?.release();
      await (await Region.create(world, "u8", 8 * MIB)).free();
    },
  },
  { init: { heapMode: "static", heapSize: 8 * MIB } },
);
