import type { Elements } from "../../base/dtype.ts";
import type { Core } from "./core.ts";
import type { View } from "./view.ts";

export const NO_ROOM: Uint32Array = new Uint32Array(0);

/** The columns of one batch of scalar calls. */
export class Sheet {
  readonly indices: Uint32Array | Float64Array;
  readonly ops: Uint8Array;
  /** Each operand is in the low bytes of two words, whatever its type. */
  readonly words: Int32Array;
  readonly operands: Elements;
  /** A compare-exchange keeps its expected value here until its result comes. */
  results: Elements | undefined;

  constructor(
    { type, layout }: Pick<Core, "type" | "layout">,
    readonly capacity: number,
  ) {
    this.indices = layout.length <= 2 ** 32 ? new Uint32Array(capacity) : new Float64Array(capacity);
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

/**
 * Where the next call goes on a sheet. Loops mostly repeat one view, operation and operand, so within such a run only
 * indices are written. The JIT inlines only very short functions, and `#` fields would make these too long.
 */
export class Cursor {
  count = 0;
  /** The sheet's. Empty while nothing is staged, so that the first call takes the slow way, which arranges a flush. */
  indices: Sheet["indices"] = NO_ROOM;
  /** The run's first entry. */
  start = 0;
  /** Undefined when the next call must start a run. */
  view: View | undefined = undefined;
  op = 0;
  value: unknown = 0;

  /** Checks a call and notes it. */
  add(view: View, op: number, index: unknown, value: unknown): void {
    if (
      view === this.view &&
      op === this.op &&
      value === this.value &&
      this.count < this.indices.length &&
      view.has(index)
    )
      this.push(index + view.begin);
    else view.core.stage.startRun(view, op, index, value);
  }

  /** The next call will be checked in full. */
  endRun(): void {
    this.view = undefined;
  }

  push(index: number): void {
    this.indices[this.count++] = index;
  }
}
