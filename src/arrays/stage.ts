import { checkOperand, type DType, type Elements, type ElementType, type Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { isBitwise, OP } from "../base/operations.ts";
import { native } from "../native/index.ts";
import type { Core } from "./core.ts";

type Scalar = Value<DType>;

const FIRST_CAPACITY = 64;
/** What native code does in one step, and enough to combine the updates of a small table. */
const MOST_CAPACITY = 1 << 16;
/** A call waits for earlier sheets once this many are unfinished: few in a tight loop, and more in one that awaits. */
const MOST_FULL_IN_FLIGHT = 2;
const MOST_IN_FLIGHT = 16;
const { div: DIV, rem: REM } = OP;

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
  #spares: Sheet[] = [];
  #capacity = FIRST_CAPACITY;
  #inFlight = 0;
  #waiters: Waiter[] = [];
  #scheduled = false;
  /** Storing a bigint costs several times the rest, and loops mostly pass the same one. */
  #lastBigint: bigint | undefined;
  readonly #lastWords = new Int32Array(2);

  constructor(core: Core) {
    const { float, min, max } = core.type;
    this.#core = core;
    this.#least = float ? 1 : Math.max(min, -(2 ** 31)) | 0;
    this.#most = float ? 0 : Math.min(max, 2 ** 31 - 1) | 0;
    this.#sheet = new Sheet(core, 0);
  }

  /** `index` has been checked, and counts from the start of the whole array. */
  add(op: number, index: number, value: unknown): void {
    if (this.count >= this.#limit) this.#makeRoom();
    const entry = this.count;
    const { indices, ops, words } = this.#sheet;
    const small = typeof value === "number" && (value | 0) === value && value >= this.#least && value <= this.#most;
    if (small && (value !== 0 || (op !== DIV && op !== REM))) {
      words[2 * entry] = value;
      words[2 * entry + 1] = value >> 31;
    } else if (typeof value === "bigint" && value === this.#lastBigint) {
      words[2 * entry] = this.#lastWords[0];
      words[2 * entry + 1] = this.#lastWords[1];
    } else {
      this.#store(entry, op, value);
    }
    indices[entry] = index;
    ops[entry] = op;
    this.count = entry + 1;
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
    const [core, sheet, count, waiters] = [this.#core, this.#sheet, this.count, this.#waiters];
    const { indices, words, ops } = sheet;
    const results = waiters.length > 0 ? sheet.results : undefined;
    this.count = 0;
    this.#waiters = [];
    this.#inFlight++;
    const operation = {
      name: "scalar calls",
      buffers: [indices, words, ops, results],
      start: () => native.arrayStaged(core.id, core.layout.length, count, indices, words, ops, results),
      finish() {},
    };
    const done = () => {
      for (const { entry, resolve } of waiters) resolve((results as Elements)[entry]);
      this.#inFlight--;
      if (sheet.capacity === this.#capacity && this.#spares.length < MOST_FULL_IN_FLIGHT) this.#spares.push(sheet);
    };
    const failed = (error: unknown) => {
      for (const { reject } of waiters) reject(error);
      this.#inFlight--;
      if (waiters.length < count && !core.ended) core.runtime.fatal(`an apply call on ${core.title} failed`, error);
    };
    core.operations.submit(operation, done, failed);
  }

  discard(reason: DistributedError): void {
    this.count = this.#limit = 0;
    this.#spares = [];
    this.#sheet = new Sheet(this.#core, 0);
    for (const { reject } of this.#waiters.splice(0)) reject(reason);
  }

  #store(entry: number, op: number, value: unknown): void {
    const { type } = this.#core;
    const { operands, words } = this.#sheet;
    const operand = checkScalar(type, op, value);
    operands[(entry * 8) / type.width] = operand;
    if (typeof value === "bigint" && operand === value && value !== 0n) {
      this.#lastBigint = value;
      this.#lastWords[0] = words[2 * entry];
      this.#lastWords[1] = words[2 * entry + 1];
    }
  }

  #makeRoom(): void {
    const core = this.#core;
    core.assertUsable();
    const full = this.count > 0;
    if (full && this.#capacity < MOST_CAPACITY) {
      this.#capacity *= 4;
      this.#spares = [];
    }
    this.flush();
    if (this.#inFlight >= (full && this.#capacity === MOST_CAPACITY ? MOST_FULL_IN_FLIGHT : MOST_IN_FLIGHT)) {
      core.runtime.tasks.blockUntil(() => this.#inFlight < MOST_FULL_IN_FLIGHT);
      // The body of another array's lock may have run meanwhile, and staged calls here.
      this.flush();
    }
    this.#sheet = this.#spares.pop() ?? new Sheet(core, this.#capacity);
    this.#limit = this.#capacity;
    core.team.markDirty(core.operations);
    if (!this.#scheduled) core.runtime.pump.later(this.#flushLater);
    this.#scheduled = true;
  }

  readonly #flushLater = (): void => {
    this.#scheduled = false;
    this.flush();
  };
}
