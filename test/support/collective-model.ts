// What the collectives must compute, one element at a time.
import assert from "node:assert/strict";
import { elementType } from "../../src/base/dtype.ts";

export const OPS = ["sum", "product", "min", "max", "mean", "and", "or", "xor"];
/** Data repeats with a prime period, so the model is quick and a misplaced piece still shows. */
const PERIOD = 251;

export const opsOf = (dtype) => (elementType(dtype).float ? OPS.slice(0, 5) : OPS.filter((op) => op !== "mean"));

/** One period of a member's data. Floats differ in size, so that the order of a sum shows in its bits. */
export function pattern(dtype, seed, pe) {
  const type = elementType(dtype);
  const data = new type.Array(PERIOD);
  let state = (seed + 7919 * pe) >>> 0;
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0);
  const bytes = new Uint8Array(data.buffer);
  if (type.float) for (let i = 0; i < PERIOD; i++) data[i] = (next() / 2 ** 31 - 1) * 2 ** ((next() >>> 28) - 8);
  else for (let i = 0; i < bytes.length; i++) bytes[i] = next() >>> 24;
  return data;
}

/** Fills `target` with a pattern, from its element `first` on. */
export function tile(target, period, first = 0) {
  for (let i = 0; i < Math.min(PERIOD, target.length); i++) target[i] = period[(first + i) % PERIOD];
  for (let filled = PERIOD; filled < target.length; filled *= 2) target.copyWithin(filled, 0, filled);
  return target;
}

export const tiled = (period, length, first = 0) => tile(new period.constructor(length), period, first);

export function assertSameBits(actual, expected, message) {
  assert.equal(actual?.constructor, expected.constructor, message);
  assert.equal(actual.length, expected.length, message);
  const bytes = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);
  if (bytes(actual).equals(bytes(expected))) return;
  const index = actual.findIndex((value, i) => !Object.is(value, expected[i]));
  assert.fail(`${message}: element ${index} is ${actual[index]}, not ${expected[index]}`);
}

const COMBINE = {
  sum: (a, b) => a + b,
  mean: (a, b) => a + b,
  product: (a, b) => a * b,
  min: (a, b) => [a, b][Number(b < a)],
  max: (a, b) => [a, b][Number(b > a)],
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
};

function combine(op, left, right) {
  const narrow = !(left instanceof Float32Array || left instanceof Float64Array) && left.BYTES_PER_ELEMENT < 8;
  const operator = op === "product" && narrow ? Math.imul : COMBINE[op];
  return left.map((value, i) => operator(value, right[i]));
}

/** The order that the manual promises. */
function leftSize(size) {
  const unit = size & -size;
  return unit === size ? size / 2 : Math.ceil(size / unit / 2) * unit;
}

function combinedPrefixes(op, members) {
  if (members.length === 1) return members;
  const middle = leftSize(members.length);
  const [left, right] = [members.slice(0, middle), members.slice(middle)].map((side) => combinedPrefixes(op, side));
  return [...left, ...right.map((prefix) => combine(op, left.at(-1), prefix))];
}

/** Each member's inclusive prefix. The last is the reduction of all. */
export function prefixes(op, members) {
  const combined = combinedPrefixes(op, members);
  return op === "mean" ? combined.map((sum, pe) => sum.map((value) => value / (pe + 1))) : combined;
}

export function identity(dtype, op) {
  const type = elementType(dtype);
  const bits = BigInt(8 * type.width - Number(type.min < 0));
  const [low, high] = type.float ? [-Infinity, Infinity] : [type.min < 0 ? -(1n << bits) : 0n, (1n << bits) - 1n];
  const value = { product: 1, min: high, max: low, and: -1 }[op] ?? 0;
  return new type.Array(PERIOD).fill(type.big ? BigInt(value) : Number(value));
}
