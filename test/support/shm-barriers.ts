import { OP_SHIFT } from "../../src/base/generated/collective.ts";
import { REDUCE_OP_NAMES } from "../../src/base/generated/reduce-op.ts";
import { PHASE_BYTES } from "../../src/base/generated/shm-barrier.ts";
import { ShmBarrier } from "../../src/collectives/shm-barrier.ts";
import { WaitPolicy } from "../../src/runtime/wait-policy.ts";

export const codeOf = (op): number => REDUCE_OP_NAMES.indexOf(op) << OP_SHIFT;

/** Every member's view of one barrier, for one thread to play them all. A member withdraws after one poll. */
export function barriersOf(size: number): ShmBarrier[] {
  const memory = new ArrayBuffer(2 * PHASE_BYTES);
  return Array.from({ length: size }, (_, rank) => new ShmBarrier(memory, rank, size, new WaitPolicy(true)));
}
