// Where a small team on one host meets for a barrier's wave or a scalar allreduce, with no native call and no frame.
//
// A member writes its entry and adds itself to a count, and all pass when the count is full. One that tires of waiting
// takes itself off again, unless the count is full by then, and makes the step natively. So either all members pass or
// none does, and whatever is slow or wrong (sleeping, stalls, mismatches, lost peers) is native code's to deal with.
import { OP_SHIFT, REDUCE_OPS } from "./signature.ts";

export const MOST_MEMBERS = 16;
/** Two sides, used in turn, so that nobody overwrites an entry that another is still reading. */
export const GATE_BYTES = 1024;

// Offsets in a side, in i32s. Two members share one cache line, which then changes hands as seldom as can be.
const SIDE = GATE_BYTES / 8;
const COUNT = 0;
/** The latest collective that a member gave up waiting for. It only spares the others their wait. */
const GIVEN_UP = 1;
/** Each has the step's code, a gap and two f64s. */
const ENTRIES = 2;
const ENTRY = 6;

/** Some microseconds. */
const LOOKS = 4096;
const REMEMBERED = 4;
const [SUM, PRODUCT, MIN, MEAN] = (["sum", "product", "min", "mean"] as const).map((op) => REDUCE_OPS.indexOf(op));

/** One member's view of its team's gate. */
export class Gate {
  readonly #words: Int32Array;
  readonly #floats: Float64Array;
  readonly #member: number;
  readonly #size: number;
  #side = 0;
  /** What the count of this side becomes once all are there. It wraps. */
  #full: number;
  readonly #sequences = new Float64Array(REMEMBERED);
  readonly #codes = new Int32Array(REMEMBERED);

  /** The memory starts as zeros. */
  constructor(buffer: ArrayBuffer, byteOffset: number, member: number, size: number) {
    this.#words = new Int32Array(buffer, byteOffset, GATE_BYTES / 4);
    this.#floats = new Float64Array(buffer, byteOffset, GATE_BYTES / 8);
    this.#member = member;
    this.#size = size;
    this.#full = size;
  }

  /** The last few collectives that passed here, and so are in no native history. They were alike on all members. */
  history(): [sequence: number, code: number][] {
    const all = Array.from(this.#sequences, (sequence, index): [number, number] => [sequence, this.#codes[index]]);
    return all.filter(([sequence]) => sequence > 0);
  }

  arrive(code: number, values: Float64Array): void {
    const entry = this.#side + ENTRIES + ENTRY * this.#member;
    this.#words[entry] = code;
    this.#floats[(entry >> 1) + 1] = values[0];
    this.#floats[(entry >> 1) + 2] = values[1];
    Atomics.add(this.#words, this.#side + COUNT, 1);
  }

  /**
   * After `arrive`. True if all came with that code, and then `values` holds the reduction of the first values and the
   * sum of the second. Otherwise every member will make this step natively.
   */
  pass(sequence: number, code: number, values: Float64Array): boolean {
    const words = this.#words;
    const floats = this.#floats;
    const size = this.#size;
    const side = this.#side;
    if (Atomics.load(words, side + COUNT) !== this.#full && !this.#waitForAll(sequence | 0)) return false;
    this.#side = side ^ SIDE;
    if (side !== 0) this.#full = (this.#full + size) | 0;
    let first = -0;
    let second = -0;
    for (let member = 0, entry = side + ENTRIES; member < size; member++, entry += ENTRY) {
      if (words[entry] !== code) return false;
      first += floats[(entry >> 1) + 1];
      second += floats[(entry >> 1) + 2];
    }
    const op = (code >> OP_SHIFT) & 0xf;
    // Up to three members, the tree adds in the order that this loop did.
    if (op !== SUM || size > 3) first = this.#reduce(op, ((side + ENTRIES) >> 1) + 1, size);
    values[0] = op === MEAN ? first / size : first;
    values[1] = second;
    this.#sequences[sequence & (REMEMBERED - 1)] = sequence;
    this.#codes[sequence & (REMEMBERED - 1)] = code;
    return true;
  }

  #waitForAll(mark: number): boolean {
    const words = this.#words;
    const side = this.#side;
    const full = this.#full;
    for (let looks = LOOKS; ; looks--) {
      const count = Atomics.load(words, side + COUNT);
      if (count === full) return true;
      if (looks > 0 && words[side + GIVEN_UP] !== mark) continue;
      if (Atomics.compareExchange(words, side + COUNT, count, count - 1) !== count) continue;
      words[side + GIVEN_UP] = mark;
      return false;
    }
  }

  /** By the tree of `collectives/tree.rs`, so that a sum has the same bits either way. */
  #reduce(op: number, at: number, count: number): number {
    const floats = this.#floats;
    if (count === 1) return floats[at];
    const unit = count & -count;
    const lefts = unit === count ? count >> 1 : (count + unit) >> 1;
    const middle = at + (ENTRY / 2) * lefts;
    const left = lefts === 1 ? floats[at] : this.#reduce(op, at, lefts);
    const right = count - lefts === 1 ? floats[middle] : this.#reduce(op, middle, count - lefts);
    if (op === SUM || op === MEAN) return left + right;
    if (op === PRODUCT) return left * right;
    return op === MIN ? Math.min(left, right) : Math.max(left, right);
  }
}
