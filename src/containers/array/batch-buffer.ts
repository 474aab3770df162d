import type { Elements, ElementType } from "../../base/dtype.ts";

/** The columns of one batch of scalar calls, as `native.arrayScalarBatch` reads them. */
export class BatchBuffer {
  readonly indices: Uint32Array | Float64Array;
  readonly ops: Uint8Array;
  /** Each operand is in the low bytes of two words, whatever its type. */
  readonly words: Int32Array;
  /** The same memory as `words`. */
  readonly operands: Elements;
  /** A compare-exchange keeps its expected value here until its result replaces it. */
  results: Elements | undefined;

  constructor(
    type: ElementType,
    arrayLength: number,
    readonly capacity: number,
  ) {
    this.indices = arrayLength <= 2 ** 32 ? new Uint32Array(capacity) : new Float64Array(capacity);
    this.ops = new Uint8Array(capacity);
    this.words = new Int32Array(2 * capacity);
    this.operands = new type.Array(this.words.buffer);
  }

  /** Gives the entries up to `end` the operation and operand of the one at `start`. */
  repeat(start: number, end: number): void {
    const { ops, words } = this;
    for (let entry = start + 1; entry < end; entry++) {
      ops[entry] = ops[entry - 1];
      words[2 * entry] = words[2 * entry - 2];
      words[2 * entry + 1] = words[2 * entry - 1];
    }
  }
}
