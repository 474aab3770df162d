import { type DType, elementType } from "../../../base/dtype.ts";
import { OP } from "../../../base/operations.ts";
import type { Steps } from "../../../collectives/index.ts";
import { runBatch } from "../batch.ts";
import { checkFunction } from "../checks.ts";
import { toElements } from "../columns.ts";
import { allocate } from "../create.ts";
import { Layout } from "../layout.ts";
import type { View } from "../view.ts";
import * as consume from "./consumers.ts";
import { ALL, type Callback, type Flow, keep, type Piece, type Pieces, Stages, selects } from "./flow.ts";

/** How many batches `collect` keeps in flight, to hide the network's latency. */
const STORES_AT_ONCE = 16;

interface Ranked {
  readonly total: number;
  /** Each with the positions that its values have among all PEs' values, in index order. */
  readonly pieces: readonly (Piece & { ranks: Float64Array })[];
}

/**
 * Runs the pieces to their end on every PE, and ranks the values. A value comes after all of the earlier rounds, the
 * lower PEs' in its own round, and this PE's earlier ones there.
 */
async function rank(
  steps: Steps,
  view: View,
  source: Pieces,
  convert = (values: ArrayLike<unknown>) => values,
): Promise<Ranked> {
  const { layout } = view.core;
  const firstRound = layout.round(view.begin);
  const round = (index: number) => layout.round(view.begin + index) - firstRound;
  const counts = new Float64Array(round(view.length) + 1);
  const pieces: Ranked["pieces"][number][] = [];
  const drain = async () => {
    for await (const { values, indices } of source) {
      for (let at = 0; at < values.length; at++) counts[round(indices[at])]++;
      pieces.push({ values: convert(values), indices, ranks: new Float64Array(values.length) });
    }
  };
  await steps.gatherAttempts(() => steps.callBack("a callback of a distIter", drain));
  const next = await steps.scan(counts.slice(), "sum", { exclusive: true });
  await steps.allreduce(counts);
  let total = 0;
  for (let at = 0; at < counts.length; total += counts[at++]) next[at] += total;
  for (const { indices, ranks } of pieces)
    for (let at = 0; at < ranks.length; at++) ranks[at] = next[round(indices[at])]++;
  return { total, pieces };
}

/** Runs over every element of an array, each on the PE that owns it. */
export class DistIterator extends Stages {
  readonly #view: View;
  readonly #wrap: (view: View) => object;

  /** `wrap` makes the array that users get from `collect`. */
  constructor(
    protected readonly flow: Flow,
    view: View,
    wrap: (view: View) => object,
  ) {
    super();
    this.#view = view;
    this.#wrap = wrap;
  }

  protected with(flow: Flow): this {
    return new DistIterator(flow, this.#view, this.#wrap) as this;
  }

  async forEach(f: Callback): Promise<void> {
    const check = () => checkFunction(f, "forEach's argument");
    await this.#gather("forEach", check, (pieces) => consume.forEach(pieces, f));
  }

  async reduce(f: consume.Combine, ...identity: unknown[]): Promise<unknown> {
    const check = () => consume.checkReduce(f, identity);
    const totals = await this.#gather("reduce", check, (pieces) => consume.reduce(pieces, f, identity[0]));
    return totals.reduce((a, b) => f(a, b));
  }

  async count(): Promise<number> {
    return (await this.#gather("count", () => {}, consume.count)).reduce((a, b) => a + b);
  }

  async sum(): Promise<unknown> {
    const add = consume.adderFor(this.flow);
    const totals = await this.#gather(
      "sum",
      () => {},
      (pieces) => consume.reduce(pieces, add, undefined),
    );
    return totals.filter((total) => total !== undefined).reduce(add, undefined) ?? this.flow.zero;
  }

  collect(dtype: DType, distribution: unknown = "block"): Promise<object> {
    const { team } = this.#view.core;
    const check = () => `${this.#text}, ${elementType(dtype).name}, ${Layout.of(distribution, 0, team.size).name}`;
    return this.#view.collective("collect", check, async (steps) => {
      const type = elementType(dtype);
      const { total, pieces } = await rank(steps, this.#view, await this.#open(steps), (values) =>
        toElements(type, values),
      );
      const store = async (view: View) => {
        const stores: Promise<unknown>[] = [];
        for (const { ranks: indices, values } of pieces) {
          stores.push(runBatch(view, { name: "collect", op: OP.store, indices, values }));
          if (stores.length === STORES_AT_ONCE) await Promise.all(stores.splice(0));
        }
        await Promise.all(stores);
      };
      const layout = Layout.of(distribution, total, team.size);
      return this.#wrap(await allocate(steps, { team, kind: "atomic", type, layout }, store));
    });
  }

  get #text(): string {
    return `distIter${this.flow.text}`;
  }

  #open(steps: Steps): Pieces | Promise<Pieces> {
    return this.flow.open(ALL, async (source, selection) => {
      const { pieces } = await rank(steps, this.#view, source);
      return pieces.map((piece) => keep(piece, (at) => selects(selection, piece.ranks[at])));
    });
  }

  /** Resolves to every PE's result, once all that the callbacks started has finished. */
  #gather<T>(name: string, check: () => unknown, consumer: (pieces: Pieces) => Promise<T>): Promise<T[]> {
    const checkAll = () => {
      check();
      return this.#text;
    };
    return this.#view.collective(name, checkAll, async (steps) => {
      const pieces = await this.#open(steps);
      const results = await steps.gatherAttempts(() =>
        steps.callBack(`${name === "forEach" ? "the body" : "a callback"} of a distributed ${name}`, () =>
          consumer(pieces),
        ),
      );
      await steps.barrier();
      return results;
    });
  }
}
