import { checkCount, type DType, type Elements, type Value } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { notArrayLike } from "../../base/not-array-like.ts";
import { OP } from "../../base/operations.ts";
import { type HandleRef, PACK } from "../../codec/index.ts";
import { HANDLE_TYPES } from "../../messages/shared-object.ts";
import { get, runBatch } from "./batch.ts";
import { checkPositive } from "./checks.ts";
import { source } from "./iterators/flow.ts";
import { LocalIterator } from "./iterators/local.ts";
import { chunks, ElementIterator } from "./iterators/one-sided.ts";
import type { Kind } from "./kind.ts";
import { reduceByName } from "./named-reductions.ts";
import { reduce } from "./reductions.ts";
import { fetch, loadSync } from "./scalar.ts";
import type { View } from "./view.ts";

type Scalar = Value<DType>;

export const VIEW: unique symbol = Symbol("phyllo.view");

export function checkWhole(view: View, name: string): string {
  if (!view.isSubarray) return "";
  throw new DistributedError("tensor", `${name} takes a whole array, not a subarray`);
}

const ADVICE = "Use get, put, load or store, `for await`, or `local` for this PE's part.";

/** The calls that every kind of array has. `types.ts` describes them. */
export class Readable extends notArrayLike("a distributed array", ADVICE) {
  readonly kind: Kind;
  readonly dtype: DType;
  readonly length: number;
  readonly [VIEW]: View;

  constructor(view: View) {
    super();
    this.kind = view.core.kind;
    this.dtype = view.core.type.name;
    this.length = view.length;
    this[VIEW] = view;
  }

  get team(): object {
    return this[VIEW].core.team.facade;
  }

  get localLength(): number {
    void this[VIEW].live;
    return this[VIEW].part().length;
  }

  owner(index: number): number {
    return this[VIEW].live.layout.owner(this[VIEW].place(index));
  }

  localIndex(index: number): number {
    const view = this[VIEW];
    const { layout } = view.live;
    const place = view.place(index);
    const owner = layout.owner(place);
    return layout.countBelow(owner, place) - layout.countBelow(owner, view.begin);
  }

  globalIndex(localIndex: number): number {
    const view = this[VIEW];
    const { layout, team } = view.live;
    const { offset, length } = view.part();
    if (checkCount(localIndex, "a local index") < length)
      return layout.index(team.pe, offset + localIndex) - view.begin;
    throw new DistributedError("tensor", `local index ${localIndex} is out of range for this PE's ${length} elements`);
  }

  subarray(begin: number, end?: number): this {
    return this.#like(this[VIEW].subarray(begin, end));
  }

  load(index: number): Promise<Scalar> {
    return fetch(this[VIEW], OP.load, index, 0);
  }

  loadSync(index: number): Scalar {
    return loadSync(this[VIEW], index);
  }

  batchLoad(indices: unknown, target?: unknown): Promise<unknown> {
    return runBatch(this[VIEW], { name: "batchLoad", op: OP.load, indices, fetches: true, target });
  }

  async get(begin: number, lengthOrTarget: unknown): Promise<Elements> {
    return this[VIEW].core.run(get(this[VIEW], begin, lengthOrTarget));
  }

  getSync(begin: number, lengthOrTarget: unknown): Elements {
    return this[VIEW].core.runSync(get(this[VIEW], begin, lengthOrTarget));
  }

  sum(): Promise<Scalar> {
    return reduce(this[VIEW], "sum");
  }

  product(): Promise<Scalar> {
    return reduce(this[VIEW], "product");
  }

  min(): Promise<Scalar> {
    return reduce(this[VIEW], "min");
  }

  max(): Promise<Scalar> {
    return reduce(this[VIEW], "max");
  }

  async reduce(name: string): Promise<unknown> {
    const held = this.clone();
    return reduceByName(this[VIEW], held, name).finally(() => held.release());
  }

  localIter(): LocalIterator {
    return new LocalIterator(source(this[VIEW], true), { view: this[VIEW], group: 1 });
  }

  chunks(size: number): AsyncIterable<Elements> {
    return chunks(this[VIEW], checkPositive(size, "a chunk's size"));
  }

  [Symbol.asyncIterator](): AsyncIterator<Scalar> {
    return new ElementIterator(this[VIEW]);
  }

  clone(): this {
    return this.#like(this[VIEW].clone());
  }

  release(): void {
    this[VIEW].release();
  }

  [Symbol.dispose](): void {
    this[VIEW].dispose();
  }

  free(): Promise<void> {
    const view = this[VIEW];
    return view.collective(
      "free",
      () => checkWhole(view, "free"),
      (steps, held) => held.object.free(steps),
    );
  }

  [PACK](): HandleRef {
    const { object, core, range = [] } = this[VIEW];
    return object.reference(HANDLE_TYPES.array, [core.generation, ...range]);
  }

  [Bun.inspect.custom](): string {
    return this[VIEW].title;
  }

  #like(view: View): this {
    return new (this.constructor as new (view: View) => this)(view);
  }
}
