import { checkOperand, type DType, type Elements, type ElementType, type Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { isBitwise, OP } from "../base/operations.ts";
import { native } from "../native/index.ts";
import type { Core } from "./core.ts";

type Scalar = Value<DType>;

const FIRST_CAPACITY = 64;
/** What native code does in one step, and enough to combine the updates of a small table. */
const MOST_CAPACITY = 1 << 16;
/** A call that needs a new sheet waits while this many calls are on their way. A sheet counts as at least the first. */
const MOST_IN_FLIGHT = 2 * MOST_CAPACITY;
const MOST_SPARES = 2;
const NO_OP = -1;
const { load: LOAD, div: DIV, rem: REM } = OP;

interface Waiter {
  readonly entry: number;
  readonly resolve: (value: Scalar) => void;
  readonly reject: (error: unknown) => void;
}

/** The columns of one batch of scalar calls. */
class Sheet {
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
}

export function checkScalar(type: ElementType, op: number, value: unknown): Scalar {
  const operand = checkOperand(type, value, isBitwise(op));
  if ((op === DIV || op === REM) && !type.float && !operand)
    throw new DistributedError("tensor", "integer division by zero");
  return operand;
}

/** Collects an array's scalar calls, in order, and sends them as one batch within a turn or when it is full. */
export class Stage {
  count = 0;
  /** 0 while nothing is staged, so that the first call takes the slow way, which arranges for the flush. */
  #limit = 0;
  readonly #core: Core;
  /** The integers that may be stored unchecked; none for floats. */
  readonly #least: number;
  readonly #most: number;
  #sheet: Sheet;
  #indices: Sheet["indices"];
  #spares: Sheet[] = [];
  #capacity = FIRST_CAPACITY;
  #inFlight = 0;
  #waiters: Waiter[] = [];
  #scheduled = false;
  /** Loops mostly repeat one operation and operand. Those are written at the start of such a run, and copied at its end. */
  #runStart = 0;
  #runOp = NO_OP;
  #runValue: unknown;

  constructor(core: Core) {
    const { float, min, max } = core.type;
    this.#core = core;
    this.#least = float ? 1 : Math.max(min, -(2 ** 31)) | 0;
    this.#most = float ? 0 : Math.min(max, 2 ** 31 - 1) | 0;
    this.#sheet = new Sheet(core, 0);
    this.#indices = this.#sheet.indices;
  }

  /** `index` has been checked, and counts from the start of the whole array. */
  add(op: number, index: number, value: unknown): void {
    const entry = this.count;
    if (op === this.#runOp && value === this.#runValue && entry < this.#limit) {
      this.#indices[entry] = index;
      this.count = entry + 1;
    } else {
      this.#startRun(op, index, value);
    }
  }

  /** Asks for the previous value of the call that was added last. */
  fetch(resolve: Waiter["resolve"], reject: Waiter["reject"], expected?: Scalar): void {
    const [sheet, entry] = [this.#sheet, this.count - 1];
    sheet.results ??= new this.#core.type.Array(sheet.capacity);
    if (expected !== undefined) sheet.results[entry] = expected;
    this.#waiters.push({ entry, resolve, reject });
  }

  flush(): void {
    this.#limit = 0;
    if (this.count === 0) return;
    const alike = this.#runStart === 0;
    if (!alike) this.#endRun();
    const [core, sheet, count, waiters] = [this.#core, this.#sheet, this.count, this.#waiters];
    const { indices, words, ops } = sheet;
    const results = waiters.length > 0 ? sheet.results : undefined;
    const weight = Math.max(count, FIRST_CAPACITY);
    this.count = 0;
    this.#waiters = [];
    this.#inFlight += weight;
    const operation = {
      name: "scalar calls",
      buffers: [indices, words, ops, results],
      start: () => native.arrayStaged(core.id, core.layout.length, count, alike, indices, words, ops, results),
      finish() {},
    };
    const done = () => {
      for (const { entry, resolve } of waiters) resolve((results as Elements)[entry]);
      this.#inFlight -= weight;
      if (sheet.capacity === this.#capacity && this.#spares.length < MOST_SPARES) this.#spares.push(sheet);
    };
    const failed = (error: unknown) => {
      for (const { reject } of waiters) reject(error);
      this.#inFlight -= weight;
      if (waiters.length < count && !core.ended) core.runtime.fatal(`an apply call on ${core.title} failed`, error);
    };
    core.operations.submit(operation, done, failed);
  }

  discard(reason: DistributedError): void {
    this.count = this.#limit = 0;
    this.#spares = [];
    this.#sheet = new Sheet(this.#core, 0);
    this.#indices = this.#sheet.indices;
    for (const { reject } of this.#waiters.splice(0)) reject(reason);
  }

  #startRun(op: number, index: number, value: unknown): void {
    if (this.count >= this.#limit) this.#makeRoom();
    const entry = this.count;
    const { ops, words, operands } = this.#sheet;
    const small = typeof value === "number" && (value | 0) === value && value >= this.#least && value <= this.#most;
    if (small && (value !== 0 || (op !== DIV && op !== REM))) {
      words[2 * entry] = value;
      words[2 * entry + 1] = value >> 31;
    } else {
      const { type } = this.#core;
      operands[(entry * 8) / type.width] = checkScalar(type, op, value);
    }
    if (entry > this.#runStart + 1) this.#endRun();
    ops[entry] = op;
    this.#indices[entry] = index;
    this.#runStart = entry;
    // To ===, a float's two zeros are the same.
    this.#runOp = small || value !== 0 || op === LOAD ? op : NO_OP;
    this.#runValue = value;
    this.count = entry + 1;
  }

  #endRun(): void {
    const { ops, words } = this.#sheet;
    for (let entry = this.#runStart + 1; entry < this.count; entry++) {
      ops[entry] = ops[entry - 1];
      words[2 * entry] = words[2 * entry - 2];
      words[2 * entry + 1] = words[2 * entry - 1];
    }
  }

  #makeRoom(): void {
    const core = this.#core;
    core.assertUsable();
    if (this.count > 0) this.#resize(Math.min(4 * this.#capacity, MOST_CAPACITY));
    // Many sheets that go out half empty must not each be large.
    else if (this.#spares.length === 0 && this.#inFlight > MOST_SPARES * FIRST_CAPACITY) this.#resize(FIRST_CAPACITY);
    this.flush();
    if (this.#inFlight >= MOST_IN_FLIGHT) {
      core.runtime.tasks.blockUntil(() => this.#inFlight < MOST_IN_FLIGHT);
      // The body of another array's lock may have run meanwhile, and staged calls here.
      this.flush();
    }
    this.#sheet = this.#spares.pop() ?? new Sheet(core, this.#capacity);
    this.#indices = this.#sheet.indices;
    this.#runOp = NO_OP;
    this.#limit = this.#capacity;
    core.team.markDirty(core.operations);
    if (!this.#scheduled) core.runtime.pump.later(this.#flushLater);
    this.#scheduled = true;
  }

  #resize(capacity: number): void {
    if (capacity !== this.#capacity) this.#spares = [];
    this.#capacity = capacity;
  }

  readonly #flushLater = (): void => {
    this.#scheduled = false;
    this.flush();
  };
}
