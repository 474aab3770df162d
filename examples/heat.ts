// Heat spreads over a square plate whose top edge is held at 100 degrees and whose other edges at 0. Each PE has a
// strip of columns, and after every step writes its outer columns into its neighbours' halos.
//
//   phyllo run -n 4 examples/heat.ts [--size 128] [--steps 500]
import { parseArgs } from "node:util";
import { init, Region } from "phyllo";

const { values } = parseArgs({
  options: { size: { type: "string", default: "128" }, steps: { type: "string", default: "500" } },
});
const [size, steps] = [Number(values.size), Number(values.steps)];

const world = await init();
if (!Number.isInteger(size) || size < world.size || !Number.isInteger(steps)) {
  world.abort(`--size and --steps must be whole numbers, and --size at least ${world.size}`, 2);
}

const widthOf = (pe: number): number => Math.floor((size + world.size - 1 - pe) / world.size);
const width = widthOf(world.pe);
// A region has one length on every PE, so every row has room for the widest strip and two halo cells.
const pitch = widthOf(0) + 2;
const cells = pitch * (size + 2);

// Double buffering: while a neighbour still reads one step's grid, this PE may write the next step's.
const plate = await Region.create(world, "f64", 2 * cells);
const arrived = await Region.create(world, "u32", 2);
const grid = plate.local;
for (const top of [0, cells]) grid.fill(100, top + 1, top + 1 + width);

/**
 * For each neighbour: the column that it needs from this PE, the halo column that gets it, and the counter to signal.
 */
const neighbours = [
  { pe: world.pe - 1, column: 1, halo: widthOf(world.pe - 1) + 1, counter: 1 },
  { pe: world.pe + 1, column: width, halo: 0, counter: 0 },
].filter(({ pe }) => pe >= 0 && pe < world.size);
const column = { count: size, stride: pitch, localStride: pitch, localOffset: 0 };

function relax(from: number, to: number): void {
  for (let row = 1; row <= size; row++) {
    for (let cell = row * pitch + 1; cell <= row * pitch + width; cell++) {
      const at = from + cell;
      grid[to + cell] = (grid[at - 1] + grid[at + 1] + grid[at - pitch] + grid[at + pitch]) / 4;
    }
  }
}

for (let step = 1; step <= steps; step++) {
  const to = (step % 2) * cells;
  relax(cells - to, to);
  for (const neighbour of neighbours) {
    column.localOffset = to + pitch + neighbour.column;
    plate.putStridedSync(neighbour.pe, to + pitch + neighbour.halo, grid, column);
    arrived.storeSync(neighbour.pe, neighbour.counter, step);
  }
  for (const { counter } of neighbours) await arrived.waitUntil(1 - counter, ">=", step);
}

let heat = 0;
for (let row = 1; row <= size; row++) {
  const start = (steps % 2) * cells + row * pitch + 1;
  for (const temperature of grid.subarray(start, start + width)) heat += temperature;
}
const mean = (await world.allreduce(heat)) / size ** 2;
if (world.pe === 0) console.log(`mean temperature after ${steps} steps: ${mean.toFixed(6)}`);
