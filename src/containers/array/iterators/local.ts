import { type DType, type Elements, elementType } from "../../../base/dtype.ts";
import { DistributedError } from "../../../base/errors.ts";
import { show } from "../../../base/format.ts";
import { checkFunction, checkPositive } from "../checks.ts";
import { concat, toElements } from "../columns.ts";
import * as consume from "./consumers.ts";
import {
  ALL,
  type Callback,
  type Flow,
  keep,
  type Piece,
  type Pieces,
  renumber,
  type Selection,
  Stages,
  selects,
} from "./flow.ts";
import { areAligned, type Placement } from "./placement.ts";

async function* choose(pieces: Pieces, selection: Selection): AsyncIterable<Piece> {
  if (selection.start >= selection.end) return;
  let position = 0;
  for await (const piece of pieces) {
    yield keep(piece, () => selects(selection, position++));
    if (position >= selection.end) return;
  }
}

/** Each chunk has the index of its first value. */
async function* chunks(pieces: Pieces, size: number): AsyncIterable<Piece> {
  let [chunk, index] = [[] as unknown[], 0];
  for await (const { values, indices } of pieces) {
    const full = { values: [] as unknown[][], indices: [] as number[] };
    for (let at = 0; at < values.length; at++) {
      if (chunk.length === 0) index = indices[at];
      if (chunk.push(values[at]) < size) continue;
      full.values.push(chunk);
      full.indices.push(index);
      chunk = [];
    }
    yield full;
  }
  if (chunk.length > 0) yield { values: [chunk], indices: [index] };
}

async function* zip(left: Pieces, right: Pieces): AsyncIterable<Piece> {
  const others = (async function* () {
    yield* right;
  })();
  let [waiting, used]: [ArrayLike<unknown>, number] = [[], 0];
  for await (const { values, indices } of left) {
    const pairs: unknown[] = [];
    while (pairs.length < values.length) {
      if (used < waiting.length) {
        pairs.push([values[pairs.length], waiting[used++]]);
        continue;
      }
      const next = await others.next();
      if (next.done) return yield { values: pairs, indices };
      [waiting, used] = [next.value.values, 0];
    }
    yield { values: pairs, indices };
  }
}

/** Runs over this PE's elements, with no regard to the other PEs. */
export class LocalIterator extends Stages {
  readonly #placement: Placement;

  constructor(
    protected readonly flow: Flow,
    placement: Placement,
  ) {
    super();
    this.#placement = placement;
  }

  protected with(flow: Flow, stride = 1): this {
    const { view, group } = this.#placement;
    return new LocalIterator(flow, { view, group: group * stride }) as this;
  }

  chunks(size: number): this {
    checkPositive(size, "a chunk's size");
    return this.with(
      renumber(this.flow, "chunks", (pieces) => chunks(pieces, size)),
      size,
    );
  }

  zip(other: unknown): this {
    if (!(other instanceof LocalIterator)) {
      throw new DistributedError("tensor", `zip takes another array's localIter(), not ${show(other)}`);
    }
    if (!areAligned(this.#placement, other.#placement)) {
      const [left, right] = [this.#placement.view.title, other.#placement.view.title];
      const text = `zip needs arrays of one length and layout, but ${left} and ${right} have different indices on a PE`;
      throw new DistributedError("tensor", `${text}. Read the other array's elements with get or batchLoad.`);
    }
    const open = async (selection: Selection) => zip(await this.#open(selection), await other.#open(selection));
    return this.with({ text: "zip", zero: 0, open });
  }

  async forEach(f: Callback): Promise<void> {
    checkFunction(f, "forEach's argument");
    return consume.forEach(await this.#open(), f);
  }

  async reduce(f: consume.Combine, ...identity: unknown[]): Promise<unknown> {
    consume.checkReduce(f, identity);
    return consume.reduce(await this.#open(), f, identity[0]);
  }

  async count(): Promise<number> {
    return consume.count(await this.#open());
  }

  async sum(): Promise<unknown> {
    return (await this.reduce(consume.adderFor(this.flow), undefined)) ?? this.flow.zero;
  }

  async collect(dtype?: DType): Promise<Elements | unknown[]> {
    const type = dtype === undefined ? undefined : elementType(dtype);
    const pieces: ArrayLike<unknown>[] = [];
    for await (const { values } of await this.#open()) pieces.push(type ? toElements(type, values) : values);
    return type ? concat(type, pieces as Elements[]) : pieces.flatMap((values) => Array.from(values));
  }

  #open(selection = ALL): Pieces | Promise<Pieces> {
    return this.flow.open(selection, choose);
  }
}
