// Runs the named collective on f32 data of the given length, and checks every element.
import { init } from "phyllo";
import { assertSameBits, pattern, prefixes, tile, tiled } from "../support/collective-model.ts";

const [name, length] = [process.argv[2], Number(process.argv[3])];
const world = await init();
const members = world.worldPes.map((_, pe) => pattern("f32", 1, pe));
// One PE of each kind, so that both ways to reach memory are used.
const make = (count) => tile(world.pe === 0 ? world.buffer("f32", count) : new Float32Array(count), members[world.pe]);

function check(data, period) {
  const piece = tiled(period, 4096 * period.length);
  for (let start = 0; start < data.length; start += piece.length) {
    const part = data.subarray(start, start + piece.length);
    assertSameBits(part, piece.subarray(0, part.length), `${name} from element ${start}`);
  }
}

if (name === "allreduce") check(await world.allreduce(make(length)), prefixes("sum", members).at(-1));
else if (name === "broadcastInto") check(await world.broadcastInto(make(length), 1), members[1]);
else {
  const each = length / world.size;
  const { data } = await world.allgatherFlat(make(each));
  for (const [pe, member] of members.entries()) check(data.subarray(pe * each, (pe + 1) * each), member);
}
await world.barrier();
if (world.pe === 0) console.log("correct");
