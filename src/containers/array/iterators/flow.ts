// What the local and the distributed iterators share: stages that pass elements on a piece at a time.
import { checkCount, type Elements } from "../../../base/dtype.ts";
import { DistributedError } from "../../../base/errors.ts";
import { OP } from "../../../base/operations.ts";
import { runBatch } from "../batch.ts";
import { checkFunction, checkPositive } from "../checks.ts";
import type { View } from "../view.ts";

/** The elements read at once, and so the most async bodies that a `forEach` has running. */
const PIECE_LENGTH = 2048;

/** Values with the indices of the elements that they came from, which ascend. */
export interface Piece<T = unknown> {
  readonly values: ArrayLike<T>;
  readonly indices: ArrayLike<number>;
}

export type Pieces = AsyncIterable<Piece> | Iterable<Piece>;
export type Callback = (value: unknown, index: number) => unknown;

/** Every `step`th position from `start`, below `end`. */
export interface Selection {
  readonly start: number;
  readonly end: number;
  readonly step: number;
}

export const ALL: Selection = { start: 0, end: Infinity, step: 1 };

export function selects({ start, end, step }: Selection, position: number): boolean {
  return position >= start && position < end && (step === 1 || (position - start) % step === 0);
}

/** Selects among pieces whose positions are known only by counting: on this PE alone, or across all. */
export type Choose = (pieces: Pieces, selection: Selection) => Pieces | Promise<Pieces>;

export interface Flow {
  /** What the PEs must agree on: "map.take(3)". */
  readonly text: string;
  /** The sum of no values. */
  readonly zero: number | bigint;
  /** Whether the values are elements of an integer type, whose sum must be exact. */
  readonly integers?: boolean;
  /** A selection goes as far upstream as it can, so that what it leaves out is never read or mapped. */
  open(selection: Selection, choose: Choose): Pieces | Promise<Pieces>;
}

/** This PE's elements of a view. Their indices, and their positions, are the view's or else `local` ones. */
export function source(view: View, local: boolean): Flow {
  const { type, layout, team, runtime } = view.live;
  async function* open(selection: Selection): AsyncIterable<Piece> {
    const part = view.part();
    const below = (position: number) =>
      local
        ? part.offset + Math.min(position, part.length)
        : layout.countBelow(team.pe, view.begin + Math.min(position, view.length));
    const [end, stride] = [below(selection.end), local ? selection.step : 1];
    for (let offset = below(selection.start); offset < end; ) {
      const room = new Float64Array(Math.min(PIECE_LENGTH, end - offset));
      const first = offset - part.offset;
      let count = 0;
      for (let tried = 0; tried < room.length && offset < end; tried++, offset += stride) {
        const index = layout.index(team.pe, offset) - view.begin;
        if (local || selects(selection, index)) room[count++] = index;
      }
      const indices = room.subarray(0, count);
      // A batch waits for this PE's earlier calls, and takes whatever lock the array has.
      const values = await runBatch(view, { name: "iterate", op: OP.load, indices, fetches: true });
      if (local) for (let at = 0; at < count; at++) indices[at] = first + at * stride;
      yield { values: values as Elements, indices };
    }
    await runtime.yieldIfDue(undefined);
  }
  return { text: "", zero: type.big ? 0n : 0, integers: !type.float, open };
}

function map(flow: Flow, f: Callback): Flow {
  checkFunction(f, "map's argument");
  async function* mapped(pieces: Pieces): AsyncIterable<Piece> {
    for await (const { values, indices } of pieces) {
      const results = new Array(values.length);
      for (let at = 0; at < results.length; at++) results[at] = f(values[at], indices[at]);
      yield { values: results, indices };
    }
  }
  return {
    text: `${flow.text}.map`,
    zero: 0,
    open: async (selection, choose) => mapped(await flow.open(selection, choose)),
  };
}

/** A stage that changes the positions, so that a selection cannot pass it. */
export function renumber(flow: Flow, name: string, stage: (pieces: Pieces) => Pieces): Flow {
  const open: Flow["open"] = async (selection, choose) => {
    const pieces = stage(await flow.open(ALL, choose));
    return selection === ALL ? pieces : choose(pieces, selection);
  };
  return { ...flow, text: `${flow.text}.${name}`, open };
}

export function keep({ values, indices }: Piece, wanted: (at: number) => unknown): Piece {
  const kept = { values: [] as unknown[], indices: [] as number[] };
  for (let at = 0; at < values.length; at++) {
    if (!wanted(at)) continue;
    kept.values.push(values[at]);
    kept.indices.push(indices[at]);
  }
  return kept;
}

/** Refuses a promise from a filter's function, since every promise would count as true. */
function checkVerdict<T>(verdict: T): T {
  if (!(verdict instanceof Promise)) return verdict;
  throw new DistributedError("tensor", "filter and filterMap cannot await, but their function returned a promise");
}

function filter(flow: Flow, f: Callback): Flow {
  checkFunction(f, "filter's argument");
  return renumber(flow, "filter", async function* (pieces) {
    for await (const piece of pieces) yield keep(piece, (at) => checkVerdict(f(piece.values[at], piece.indices[at])));
  });
}

function select(flow: Flow, text: string, own: Selection): Flow {
  const open: Flow["open"] = ({ start, end, step }, choose) => {
    const upstream = (position: number) => own.start + position * own.step;
    return flow.open({ start: upstream(start), end: Math.min(own.end, upstream(end)), step: own.step * step }, choose);
  };
  return { ...flow, text: `${flow.text}.${text}`, open };
}

/** The lazy stages of both iterators. */
export abstract class Stages {
  protected abstract readonly flow: Flow;

  /** `stride` says how many of the earlier stage's values each new one stands for. */
  protected abstract with(flow: Flow, stride?: number): this;

  map(f: Callback): this {
    return this.with(map(this.flow, f));
  }

  filter(f: Callback): this {
    return this.with(filter(this.flow, f));
  }

  filterMap(f: Callback): this {
    const isKept = (value: unknown) => checkVerdict(value) !== undefined && value !== null;
    return this.map(checkFunction(f, "filterMap's argument")).filter(isKept);
  }

  skip(count: number): this {
    return this.with(select(this.flow, `skip(${count})`, { ...ALL, start: checkCount(count, "skip's count") }));
  }

  take(count: number): this {
    return this.with(select(this.flow, `take(${count})`, { ...ALL, end: checkCount(count, "take's count") }));
  }

  stepBy(step: number): this {
    return this.with(
      select(this.flow, `stepBy(${step})`, { ...ALL, step: checkPositive(step, "stepBy's step") }),
      step,
    );
  }
}
