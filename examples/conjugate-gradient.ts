// Solves A x = b by conjugate gradients. A is a sparse, symmetric matrix whose rows are shared out among the PEs: the
// Laplacian of a square grid, though the solver knows only its compressed rows. Each product fetches just the entries
// of the vector that those rows name, and each dot product is an allreduce.
//
//   phyllo run -n 4 examples/conjugate-gradient.ts [--size 100]
import { parseArgs } from "node:util";
import { init } from "phyllo";

const TOLERANCE = 1e-10;

const { values: flags } = parseArgs({ options: { size: { type: "string", default: "100" } } });
const side = Number(flags.size);

const world = await init();
if (!Number.isInteger(side) || side < 1 || side > 40_000) world.abort("--size must be from 1 to 40000", 2);

const unknowns = side * side;
const rowsEach = Math.ceil(unknowns / world.size);
const first = Math.min(world.pe * rowsEach, unknowns);
const rows = Math.min(rowsEach, unknowns - first);

// This PE's rows of A, in compressed sparse row (CSR) form.
const rowStarts = [0];
const columns: number[] = [];
const entries: number[] = [];
for (let row = first; row < first + rows; row++) {
  const across = [row - 1, row + 1].filter((column) => Math.floor(column / side) === Math.floor(row / side));
  for (const column of [row, ...across, row - side, row + side]) {
    if (column < 0 || column >= unknowns) continue;
    columns.push(column);
    entries.push(column === row ? 4 : -1);
  }
  rowStarts.push(columns.length);
}

// Each PE tells the owners, once, which remote entries of a vector it needs. `extended` holds them after its own.
const isOwn = (column: number): boolean => column >= first && column < first + rows;
const foreign = Uint32Array.from(new Set(columns.filter((column) => !isOwn(column)))).sort();
const neededFrom = new Array<number>(world.size).fill(0);
for (const column of foreign) neededFrom[Math.floor(column / rowsEach)]++;
const requests = await world.alltoallFlat(foreign, neededFrom);
const slotOf = new Map(Array.from(foreign, (column, index) => [column, rows + index]));
const slots = Uint32Array.from(columns, (column) => slotOf.get(column) ?? column - first);
const extended = new Float64Array(rows + foreign.length);

async function multiply(vector: Float64Array, product: Float64Array): Promise<Float64Array> {
  const outgoing = Float64Array.from(requests.data, (column) => vector[column - first]);
  extended.set(vector);
  extended.set((await world.alltoallFlat(outgoing, requests.counts)).data, rows);
  for (let row = 0; row < rows; row++) {
    let sum = 0;
    for (let k = rowStarts[row]; k < rowStarts[row + 1]; k++) sum += entries[k] * extended[slots[k]];
    product[row] = sum;
  }
  return product;
}

function dot(a: Float64Array, b: Float64Array): Promise<number> {
  let sum = 0;
  for (let row = 0; row < rows; row++) sum += a[row] * b[row];
  return world.allreduce(sum);
}

// b comes from a known solution, so that the error can be measured.
const solution = Float64Array.from({ length: rows }, (_, row) => Math.cos((first + row) ** 2));
const residual = await multiply(solution, new Float64Array(rows));
const direction = residual.slice();
const x = new Float64Array(rows);
const product = new Float64Array(rows);

// Every PE gets the same bits from a reduction, so all leave the loop together.
let squaredNorm = await dot(residual, residual);
const goal = squaredNorm * TOLERANCE ** 2;
let iterations = 0;
for (; squaredNorm > goal; iterations++) {
  const step = squaredNorm / (await dot(direction, await multiply(direction, product)));
  for (let row = 0; row < rows; row++) {
    x[row] += step * direction[row];
    residual[row] -= step * product[row];
  }
  const previous = squaredNorm;
  squaredNorm = await dot(residual, residual);
  for (let row = 0; row < rows; row++) direction[row] = residual[row] + (squaredNorm / previous) * direction[row];
}

const ownError = x.reduce((largest, value, row) => Math.max(largest, Math.abs(value - solution[row])), 0);
const error = await world.reduce(ownError, 0, "max");
if (error !== undefined) {
  console.log(`${unknowns} unknowns, ${iterations} iterations, largest error ${error.toExponential(1)}`);
}
