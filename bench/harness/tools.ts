// Helpers that the benchmark kernels share.
import { readFileSync } from "node:fs";

/** Fills `target` with seeded random integers from 0 up to `bound`, which is at most 2³². */
export function fillRandom<T extends Uint32Array>(target: T, seed: number, bound: number): T {
  const scale = bound / 2 ** 32;
  for (let i = 0, state = Math.imul(seed + 1, 0x7f4a7c15); i < target.length; i++) {
    state = (state + 0x61c88647) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    target[i] = ((bits ^ (bits >>> 16)) >>> 0) * scale;
  }
  return target;
}

export const randomIndices = (seed: number, length: number, bound: number) =>
  fillRandom(new Uint32Array(length), seed, bound);

/** Throws at the first element that is not as expected. */
export function checkEach(values: ArrayLike<number>, expected: (index: number) => number): void {
  for (let i = 0; i < values.length; i++) {
    if (values[i] !== expected(i)) throw new Error(`element ${i} is ${values[i]}, not ${expected(i)}`);
  }
}

/** This process's resident bytes: now, or at their peak. */
export function residentBytes(field: "VmRSS" | "VmHWM"): number {
  return 1024 * Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync("/proc/self/status", "utf8"))?.[1]);
}
