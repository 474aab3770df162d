// A sort that one PE lacks the memory for. The arguments are the MiB in each part, and that PE.
import assert from "node:assert/strict";
import { init, UnsafeArray } from "../../src/index.ts";
import { failure } from "../support/spmd.ts";

const [mebibytes, short] = process.argv.slice(2).map(Number);
const world = await init();
const array = await UnsafeArray.create(world, "f64", (world.size * mebibytes * 2 ** 20) / 8);
array.local.fill(-world.pe);
await assert.rejects(array.sort(), failure("runtime", new RegExp(`^sort .* failed on PE ${short}: .* to work in`)));
assert.ok(array.local.every((value) => value === -world.pe));

const across = array.subarray(array.localLength - 5000, array.localLength + 5000);
await across.sort();
assert.equal(await across.load(0), -1);
await world.barrier();
if (world.pe === 0) console.log("passed");
