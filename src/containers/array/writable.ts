import type { DType, ReduceOp, Value } from "../../base/dtype.ts";
import { OP, OPERATIONS } from "../../base/operations.ts";
import { scan, sort } from "./algorithms.ts";
import { put, runBatch } from "./batch.ts";
import { checkEpsilon } from "./checks.ts";
import { Readable, VIEW } from "./readable.ts";
import { fetch } from "./scalar.ts";
import type { Cursor } from "./scalar-batcher.ts";

type Scalar = Value<DType>;

const CURSOR: unique symbol = Symbol("phyllo.cursor");

/** Each operation's code and the names of its four forms. A store that fetches is a swap. */
const FORMS = OPERATIONS.filter((name) => name !== "load" && name !== "compareExchange").map((name) => {
  const suffix = name[0].toUpperCase() + name.slice(1);
  const [fetchOne, fetchMany] = name === "store" ? ["swap", "batchSwap"] : [`fetch${suffix}`, `batchFetch${suffix}`];
  return { op: OP[name], apply: `apply${suffix}`, many: `batch${suffix}`, fetchOne, fetchMany };
});

/** The calls that change elements. `types.ts` describes them. */
export class Writable extends Readable {
  /** Cached here, since each property load on the way to it would slow a loop of `apply*` calls. */
  readonly [CURSOR]: Cursor = this[VIEW].core.batcher.cursor;

  static {
    for (const { op, apply, many, fetchOne, fetchMany } of FORMS) {
      const methods: ThisType<Writable> & Record<string, (...args: unknown[]) => unknown> = {
        [apply](index: unknown, value: unknown) {
          this[CURSOR].add(this[VIEW], op, index, value);
        },
        [fetchOne](index: unknown, value: unknown) {
          return fetch(this[VIEW], op, index, value);
        },
        [many](indices: unknown, values: unknown) {
          return runBatch(this[VIEW], { name: many, op, indices, values });
        },
        [fetchMany](indices: unknown, values: unknown, target: unknown) {
          return runBatch(this[VIEW], { name: fetchMany, op, indices, values, fetches: true, target });
        },
      };
      for (const [name, value] of Object.entries(methods)) {
        Object.defineProperty(Writable.prototype, name, { value, writable: true, configurable: true });
      }
    }
  }

  async store(index: number, value: unknown): Promise<void> {
    await fetch(this[VIEW], OP.store, index, value);
  }

  compareExchange(index: number, expected: unknown, value: unknown): Promise<Scalar> {
    return fetch(this[VIEW], OP.compareExchange, index, value, expected);
  }

  batchCompareExchange(indices: unknown, expected: unknown, values: unknown, target?: unknown): Promise<unknown> {
    const name = "batchCompareExchange";
    return runBatch(this[VIEW], { name, op: OP.compareExchange, indices, expected, values, fetches: true, target });
  }

  async compareExchangeEpsilon(index: number, expected: unknown, value: unknown, epsilon: number): Promise<Scalar> {
    this[VIEW].place(index);
    const previous = await this.batchCompareExchangeEpsilon([index], [expected], [value], epsilon);
    return (previous as Float64Array)[0];
  }

  async batchCompareExchangeEpsilon(
    indices: unknown,
    expected: unknown,
    values: unknown,
    within: number,
    target?: unknown,
  ): Promise<unknown> {
    const [name, epsilon] = ["batchCompareExchangeEpsilon", checkEpsilon(this[VIEW].core.type, within)];
    return runBatch(this[VIEW], {
      name,
      op: OP.compareExchange,
      indices,
      expected,
      values,
      epsilon,
      fetches: true,
      target,
    });
  }

  async put(begin: number, source: unknown): Promise<void> {
    return this[VIEW].core.run(put(this[VIEW], begin, source));
  }

  sort(comparator?: unknown): Promise<void> {
    return sort(this[VIEW], comparator);
  }

  scan(op: ReduceOp = "sum", options?: unknown): Promise<void> {
    return scan(this[VIEW], op, options);
  }
}
