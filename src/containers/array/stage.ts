import type { DType, Elements, Value } from "../../base/dtype.ts";
import type { DistributedError } from "../../base/errors.ts";
import { OP } from "../../base/operations.ts";
import { native } from "../../native/index.ts";
import { checkScalar } from "./checks.ts";
import type { Core } from "./core.ts";
import { Cursor, NO_ROOM, Sheet } from "./sheet.ts";
import type { View } from "./view.ts";

type Scalar = Value<DType>;

const FIRST_CAPACITY = 64;
/** Enough to combine many updates of each element of a small table. */
const MOST_CAPACITY = 1 << 18;
/** A call that needs a new sheet waits while this many calls are on their way. A sheet counts as at least the first. */
const MOST_IN_FLIGHT = 2 * MOST_CAPACITY;
const MOST_SPARES = 2;
const { load: LOAD, div: DIV, rem: REM } = OP;

interface Waiter {
  readonly entry: number;
  readonly resolve: (value: Scalar) => void;
  readonly reject: (error: unknown) => void;
}

/** Collects an array's scalar calls, in order, and sends them as one batch within a turn or when it is full. */
export class Stage {
  readonly cursor: Cursor = new Cursor();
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

  constructor(core: Core) {
    const { float, min, max } = core.type;
    this.#core = core;
    this.#least = float ? 1 : Math.max(min, -(2 ** 31)) | 0;
    this.#most = float ? 0 : Math.min(max, 2 ** 31 - 1) | 0;
    this.#sheet = new Sheet(core, 0);
  }

  /** Asks for the previous value of the call that was added last. */
  fetch(resolve: Waiter["resolve"], reject: Waiter["reject"], expected?: Scalar): void {
    const [sheet, entry] = [this.#sheet, this.cursor.count - 1];
    sheet.results ??= new this.#core.type.Array(sheet.capacity);
    if (expected !== undefined) sheet.results[entry] = expected;
    this.#waiters.push({ entry, resolve, reject });
  }

  flush(): void {
    this.cursor.indices = NO_ROOM;
    // The run's view would keep a handle that has become garbage.
    this.cursor.endRun();
    if (this.cursor.count === 0) return;
    const alike = this.cursor.start === 0;
    if (!alike) this.#sheet.repeat(this.cursor.start, this.cursor.count);
    const [core, sheet, count, waiters] = [this.#core, this.#sheet, this.cursor.count, this.#waiters];
    const { indices, words, ops } = sheet;
    const results = waiters.length > 0 ? sheet.results : undefined;
    const weight = Math.max(count, FIRST_CAPACITY);
    this.cursor.count = 0;
    this.#waiters = [];
    this.#inFlight += weight;
    const operation = {
      name: "a batch of scalar calls",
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
    this.cursor.count = 0;
    this.cursor.indices = NO_ROOM;
    this.#spares = [];
    this.#sheet = new Sheet(this.#core, 0);
    for (const { reject } of this.#waiters.splice(0)) reject(reason);
  }

  /** The slow way of `Cursor.add`. */
  startRun(view: View, op: number, index: unknown, value: unknown): void {
    const { cursor } = this;
    const place = view.place(index);
    if (cursor.count >= cursor.indices.length) this.#makeRoom();
    const entry = cursor.count;
    const { ops, words, operands } = this.#sheet;
    const small = typeof value === "number" && (value | 0) === value && value >= this.#least && value <= this.#most;
    if (small && (value !== 0 || (op !== DIV && op !== REM))) {
      words[2 * entry] = value;
      words[2 * entry + 1] = value >> 31;
    } else {
      const { type } = this.#core;
      operands[(entry * 8) / type.width] = checkScalar(type, op, value);
    }
    this.#sheet.repeat(cursor.start, entry);
    ops[entry] = op;
    cursor.push(place);
    cursor.start = entry;
    // To ===, a float's two zeros are the same.
    cursor.view = small || value !== 0 || op === LOAD ? view : undefined;
    cursor.op = op;
    cursor.value = value;
  }

  #makeRoom(): void {
    const core = this.#core;
    core.assertUsable();
    if (this.cursor.count > 0) this.#resize(Math.min(4 * this.#capacity, MOST_CAPACITY));
    // Many sheets that go out half empty must not each be large.
    else if (this.#spares.length === 0 && this.#inFlight > MOST_SPARES * FIRST_CAPACITY) this.#resize(FIRST_CAPACITY);
    this.flush();
    if (this.#inFlight >= MOST_IN_FLIGHT) {
      core.operations.blockUntil(() => this.#inFlight < MOST_IN_FLIGHT);
      // The body of a lock may have run meanwhile, and released the array.
      core.assertUsable();
    }
    this.#sheet = this.#spares.pop() ?? new Sheet(core, this.#capacity);
    this.cursor.indices = this.#sheet.indices;
    this.cursor.endRun();
    core.team.markDirty(core.operations);
    if (!this.#scheduled) core.runtime.progress.later(this.#flushLater);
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
