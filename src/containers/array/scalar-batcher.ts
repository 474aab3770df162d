import type { DType, Elements, ElementType, Value } from "../../base/dtype.ts";
import type { DistributedError } from "../../base/errors.ts";
import { OP_DIV, OP_LOAD, OP_REM } from "../../base/generated/op.ts";
import { native } from "../../native/index.ts";
import { BatchBuffer } from "./batch-buffer.ts";
import { checkScalar } from "./checks.ts";
import type { Layout } from "./layout.ts";
import type { OperationQueue, QueueOwner } from "./operation-queue.ts";

type Scalar = Value<DType>;

const FIRST_CAPACITY = 64;
/** Enough to combine many updates of each element of a small array. */
const MAX_CAPACITY = 1 << 18;
/** A call that needs a new buffer blocks while this many calls are in flight. A batch counts as at least 64 calls. */
const MAX_IN_FLIGHT = 2 * MAX_CAPACITY;
const MAX_SPARES = 2;
const NO_ROOM = new Uint32Array(0);

/** The array whose calls are batched. */
interface Owner extends QueueOwner {
  readonly type: ElementType;
  readonly layout: Layout;
  readonly title: string;
  readonly operations: OperationQueue;
  readonly ended: DistributedError | undefined;
  assertUsable(): void;
}

/** The array or subarray on which a call is made. */
interface IndexRange {
  readonly begin: number;
  has(index: unknown): index is number;
  /** Checks an index, and counts it from the start of the whole array. */
  place(index: unknown): number;
}

/** A call that waits for the element's previous value. */
interface Waiter {
  readonly entry: number;
  readonly resolve: (value: Scalar) => void;
  readonly reject: (error: unknown) => void;
}

/**
 * The fast path of a scalar call. A loop mostly repeats one range, operation and operand, and within such a run only the
 * index is written. The JIT inlines only very short functions, and `#` fields would make these too long.
 */
export class Cursor {
  count = 0;
  /** The current buffer's. It is empty between batches, so the first call takes the slow path, which schedules a flush. */
  indices: BatchBuffer["indices"] = NO_ROOM;
  /** The first entry of the current run. */
  start = 0;
  /** Undefined when the next call must start a run. */
  range: IndexRange | undefined = undefined;
  op = 0;
  value: unknown = 0;

  constructor(readonly batcher: ScalarBatcher) {}

  /** Checks a call and appends it to the batch. */
  add(range: IndexRange, op: number, index: unknown, value: unknown): void {
    if (
      range === this.range &&
      op === this.op &&
      value === this.value &&
      this.count < this.indices.length &&
      range.has(index)
    )
      this.push(index + range.begin);
    else this.batcher.startRun(range, op, index, value);
  }

  /** Makes the next call take the slow path, which checks everything. */
  endRun(): void {
    this.range = undefined;
  }

  push(index: number): void {
    this.indices[this.count++] = index;
  }
}

/** Collects an array's scalar calls in order, and submits them as one batch when it is full or the event loop turns. */
export class ScalarBatcher {
  readonly cursor: Cursor = new Cursor(this);
  readonly #owner: Owner;
  /** The range of integer operands that need no further check. It is empty for floats. */
  readonly #least: number;
  readonly #most: number;
  #buffer: BatchBuffer;
  #spares: BatchBuffer[] = [];
  #capacity = FIRST_CAPACITY;
  #inFlight = 0;
  #waiters: Waiter[] = [];
  #scheduled = false;

  constructor(owner: Owner) {
    const { float, min, max } = owner.type;
    this.#owner = owner;
    this.#least = float ? 1 : Math.max(min, -(2 ** 31)) | 0;
    this.#most = float ? 0 : Math.min(max, 2 ** 31 - 1) | 0;
    this.#buffer = this.#allocate(0);
  }

  /** Asks for the previous value of the call that was added last. */
  fetch(resolve: Waiter["resolve"], reject: Waiter["reject"], expected?: Scalar): void {
    const [buffer, entry] = [this.#buffer, this.cursor.count - 1];
    buffer.results ??= new this.#owner.type.Array(buffer.capacity);
    if (expected !== undefined) buffer.results[entry] = expected;
    this.#waiters.push({ entry, resolve, reject });
  }

  /** Submits the calls collected so far. */
  flush(): void {
    this.cursor.indices = NO_ROOM;
    // The cursor must not keep a subarray, and so its handle, from being collected.
    this.cursor.endRun();
    if (this.cursor.count === 0) return;
    const oneRun = this.cursor.start === 0;
    if (!oneRun) this.#buffer.repeat(this.cursor.start, this.cursor.count);
    const [owner, buffer, count, waiters] = [this.#owner, this.#buffer, this.cursor.count, this.#waiters];
    const { indices, words, ops } = buffer;
    const results = waiters.length > 0 ? buffer.results : undefined;
    const weight = Math.max(count, FIRST_CAPACITY);
    this.cursor.count = 0;
    this.#waiters = [];
    this.#inFlight += weight;
    const operation = {
      name: "a batch of scalar calls",
      buffers: [indices, words, ops, results],
      start: () => native.arrayScalarBatch(owner.id, owner.layout.length, count, oneRun, indices, words, ops, results),
      finish() {},
    };
    const done = () => {
      for (const { entry, resolve } of waiters) resolve((results as Elements)[entry]);
      this.#inFlight -= weight;
      if (buffer.capacity === this.#capacity && this.#spares.length < MAX_SPARES) this.#spares.push(buffer);
    };
    const failed = (error: unknown) => {
      for (const { reject } of waiters) reject(error);
      this.#inFlight -= weight;
      if (waiters.length < count && !owner.ended) owner.runtime.fatal(`an apply call on ${owner.title} failed`, error);
    };
    owner.operations.submit(operation, done, failed);
  }

  discard(reason: DistributedError): void {
    this.cursor.count = 0;
    this.cursor.indices = NO_ROOM;
    this.#spares = [];
    this.#buffer = this.#allocate(0);
    for (const { reject } of this.#waiters.splice(0)) reject(reason);
  }

  /** The slow path of `Cursor.add`. */
  startRun(range: IndexRange, op: number, index: unknown, value: unknown): void {
    const { cursor } = this;
    const place = range.place(index);
    if (cursor.count >= cursor.indices.length) this.#nextBuffer();
    const entry = cursor.count;
    const { ops, words, operands } = this.#buffer;
    const small = typeof value === "number" && (value | 0) === value && value >= this.#least && value <= this.#most;
    if (small && (value !== 0 || (op !== OP_DIV && op !== OP_REM))) {
      words[2 * entry] = value;
      words[2 * entry + 1] = value >> 31;
    } else {
      const { type } = this.#owner;
      operands[(entry * 8) / type.width] = checkScalar(type, op, value);
    }
    this.#buffer.repeat(cursor.start, entry);
    ops[entry] = op;
    cursor.push(place);
    cursor.start = entry;
    // A float zero starts no run, because `===` could not tell a later -0 from it.
    cursor.range = small || value !== 0 || op === OP_LOAD ? range : undefined;
    cursor.op = op;
    cursor.value = value;
  }

  #nextBuffer(): void {
    const owner = this.#owner;
    owner.assertUsable();
    // Buffers grow while they fill up, and shrink when many part-filled ones are in flight.
    if (this.cursor.count > 0) this.#resize(Math.min(4 * this.#capacity, MAX_CAPACITY));
    else if (this.#spares.length === 0 && this.#inFlight > MAX_SPARES * FIRST_CAPACITY) this.#resize(FIRST_CAPACITY);
    this.flush();
    if (this.#inFlight >= MAX_IN_FLIGHT) {
      owner.operations.blockUntil(() => this.#inFlight < MAX_IN_FLIGHT);
      // The body of a lock may have run meanwhile, and released the array.
      owner.assertUsable();
    }
    this.#buffer = this.#spares.pop() ?? this.#allocate(this.#capacity);
    this.cursor.indices = this.#buffer.indices;
    this.cursor.endRun();
    owner.team.markDirty(owner);
    if (!this.#scheduled) owner.runtime.progress.later(this.#flushLater);
    this.#scheduled = true;
  }

  #allocate(capacity: number): BatchBuffer {
    return new BatchBuffer(this.#owner.type, this.#owner.layout.length, capacity);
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
