// The shared-memory barrier: a centralized counter barrier that also reduces two numbers. It serves a round of a
// barrier and the allreduce of a number, with one atomic add, P reads, and no native call.
//
// A member writes its entry and adds itself to the count, and all pass when the count is full. One that tires of
// waiting withdraws, unless the count is full by then, and takes the step natively. So all members pass or none does,
// and sleeping, stalls, mismatches and lost peers are left to native code.
//
// Entries are plain memory, ordered by the atomics on the count alone. `algorithms/shm_barrier.rs` has the layout, and
// a loom model that must change with this protocol.
import { FIELD_MASK, OP_SHIFT } from "../base/generated/collective.ts";
import { HISTORY_LENGTH } from "../base/generated/collective-history.ts";
import { REDUCE_OP_MEAN, REDUCE_OP_MIN, REDUCE_OP_PRODUCT, REDUCE_OP_SUM } from "../base/generated/reduce-op.ts";
import * as layout from "../base/generated/shm-barrier.ts";
import { BARRIER_POLLS, type Condition, type WaitPolicy } from "../runtime/wait-policy.ts";

// The layout in i32s. Halving the index of a value gives its index among the f64s.
const PHASE = layout.PHASE_BYTES / 4;
const COUNT = layout.COUNT_AT / 4;
const WITHDRAWN = layout.WITHDRAWN_AT / 4;
const ENTRY = layout.ENTRY_BYTES / 4;
const CODES = (layout.ENTRIES_AT + layout.CODE_AT) / 4;
const VALUES = (layout.ENTRIES_AT + layout.VALUES_AT) / 4;

/** One member's view of its team's barrier. */
export class ShmBarrier implements Condition {
  readonly #words: Int32Array;
  readonly #floats: Float64Array;
  readonly #rank: number;
  readonly #size: number;
  readonly #policy: WaitPolicy;
  /** Where the current phase starts. */
  #phase = 0;
  /** What the count of this phase becomes once all have arrived. It wraps. */
  #full: number;
  /** The low bits of the sequence number of the collective that is waiting. */
  #waiting = 0;
  readonly #sequences = new Float64Array(HISTORY_LENGTH);
  readonly #codes = new Int32Array(HISTORY_LENGTH);

  /** The memory starts as zeros. */
  constructor(memory: ArrayBuffer, rank: number, size: number, policy: WaitPolicy) {
    this.#words = new Int32Array(memory);
    this.#floats = new Float64Array(memory);
    this.#rank = rank;
    this.#size = size;
    this.#policy = policy;
    this.#full = size;
  }

  /** The last few collectives that passed here, and so are in no native history. They were alike on all members. */
  history(): [sequence: number, code: number][] {
    const all = Array.from(this.#sequences, (sequence, index): [number, number] => [sequence, this.#codes[index]]);
    return all.filter(([sequence]) => sequence > 0);
  }

  arrive(code: number, values: Float64Array): void {
    const entry = this.#phase + ENTRY * this.#rank;
    this.#words[entry + CODES] = code;
    this.#floats[(entry + VALUES) >> 1] = values[0];
    this.#floats[((entry + VALUES) >> 1) + 1] = values[1];
    Atomics.add(this.#words, this.#phase + COUNT, 1);
  }

  /**
   * Call it after `arrive`. True if all members came with that code, and then `values` holds the reduction of their
   * first values and the sum of their second. Otherwise every member must take this step natively.
   */
  pass(sequence: number, code: number, values: Float64Array): boolean {
    const words = this.#words;
    const floats = this.#floats;
    const size = this.#size;
    const phase = this.#phase;
    if (Atomics.load(words, phase + COUNT) !== this.#full && !this.#waitOrWithdraw(sequence)) return false;
    this.#phase = phase ^ PHASE;
    if (phase !== 0) this.#full = (this.#full + size) | 0;
    let first = -0;
    let second = -0;
    for (let rank = 0, entry = phase; rank < size; rank++, entry += ENTRY) {
      if (words[entry + CODES] !== code) return false;
      first += floats[(entry + VALUES) >> 1];
      second += floats[((entry + VALUES) >> 1) + 1];
    }
    const op = (code >> OP_SHIFT) & FIELD_MASK;
    // Up to three members, the tree adds in the order that this loop did.
    if (op !== REDUCE_OP_SUM || size > 3) first = this.#reduce(op, (phase + VALUES) >> 1, size);
    values[0] = op === REDUCE_OP_MEAN ? first / size : first;
    values[1] = second;
    this.#sequences[sequence & (HISTORY_LENGTH - 1)] = sequence;
    this.#codes[sequence & (HISTORY_LENGTH - 1)] = code;
    return true;
  }

  /** Whether waiting longer is pointless. `WITHDRAWN` is only a hint, so a stale read of it does no harm. */
  isReady(): boolean {
    const words = this.#words;
    return Atomics.load(words, this.#phase + COUNT) === this.#full || words[this.#phase + WITHDRAWN] === this.#waiting;
  }

  /** True if all have arrived. */
  #waitOrWithdraw(sequence: number): boolean {
    const words = this.#words;
    const phase = this.#phase;
    this.#waiting = sequence | 0;
    this.#policy.spinUntil(this, BARRIER_POLLS);
    for (;;) {
      const count = Atomics.load(words, phase + COUNT);
      if (count === this.#full) return true;
      if (Atomics.compareExchange(words, phase + COUNT, count, count - 1) === count) break;
    }
    Atomics.store(words, phase + WITHDRAWN, this.#waiting);
    return false;
  }

  /** Brackets `count` values as `algorithms/tree.rs` does, so that a sum has the same bits as a native one. */
  #reduce(op: number, at: number, count: number): number {
    const floats = this.#floats;
    if (count === 1) return floats[at];
    const unit = count & -count;
    const lefts = unit === count ? count >> 1 : (count + unit) >> 1;
    const middle = at + (ENTRY / 2) * lefts;
    const left = lefts === 1 ? floats[at] : this.#reduce(op, at, lefts);
    const right = count - lefts === 1 ? floats[middle] : this.#reduce(op, middle, count - lefts);
    if (op === REDUCE_OP_SUM || op === REDUCE_OP_MEAN) return left + right;
    if (op === REDUCE_OP_PRODUCT) return left * right;
    return op === REDUCE_OP_MIN ? Math.min(left, right) : Math.max(left, right);
  }
}
