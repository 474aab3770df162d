// Indexing a 64-bit integer array leaves compiled code, which an f64 view of the same bytes does not. So the values
// that counters and flags take travel as the bits of an f64. Either way an element is one atomic access.
import { toBigInt } from "../base/dtype.ts";

const float = new Float64Array(1);
const halves = new Uint32Array(float.buffer);

/** Undefined for a value that needs more than 32 bits. */
export function loadSmall(bits: Float64Array, offset: number): bigint | undefined {
  float[0] = bits[offset];
  return halves[1] === 0 ? toBigInt(halves[0]) : undefined;
}

/** False, with nothing stored, unless `value` is a number that fits a u32. */
export function storeSmall(bits: Float64Array, offset: number, value: unknown): boolean {
  if (typeof value !== "number" || value >>> 0 !== value) return false;
  halves[0] = value;
  halves[1] = 0;
  bits[offset] = float[0];
  return true;
}
