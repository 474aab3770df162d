import assert from "node:assert/strict";
import { DistributedError } from "../../src/index.ts";

export const next = (team) => (team.pe + 1) % team.size;
export const previous = (team) => (team.pe + team.size - 1) % team.size;
export const range = (length: number) => Array.from({ length }, (_, index) => index);

/** For `assert.throws` and `assert.rejects`. */
export const failure = (kind: string, pattern: RegExp) => (error) => {
  assert.ok(error instanceof DistributedError, error);
  assert.match(error.message, pattern);
  assert.equal(error.kind, kind);
  return true;
};

/** Keeps JavaScript busy, with no turn of the event loop, until `done`. */
export function spinUntil(done: () => boolean, seconds = 20) {
  const deadline = performance.now() + 1000 * seconds;
  while (!done()) assert.ok(performance.now() < deadline, `spun for ${seconds} s in vain`);
}
