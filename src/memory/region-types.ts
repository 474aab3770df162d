import type { AnyElements, DType, Elements, Input, Operand, Value } from "../base/dtype.ts";
import type { Team } from "../collectives/team.ts";

/** Equal blocks at a distance from each other, such as a column of a grid. Everything counts elements. */
export interface Strides {
  /** How many blocks. */
  count: number;
  /** Elements in a block. The default is 1. */
  blockLength?: number;
  /** From the start of one block to the start of the next, in the region. The default is `blockLength`. */
  stride?: number;
  /** Where the first block lies in the source or target array. The default is 0. */
  localOffset?: number;
  /** As `stride`, in the source or target array. */
  localStride?: number;
}

/** An element of a u32 region, and what to add to it. */
export interface Signal {
  region: Region<"u32">;
  offset: number;
  add: number;
}

/** How `waitUntil` compares an element with a value. */
export type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";

/** `At` says where: a PE and an offset, or an offset alone. None of these is collective. */
type Calls<D extends DType, At extends unknown[]> = {
  /** Writes `source`, or `length` of its elements from `sourceOffset`. When done, they are visible at the target. */
  put(...args: [...At, source: AnyElements<D>, sourceOffset?: number, length?: number]): void;
  /** Reads into a new array or into a target: all of that, or `length` of its elements from `targetOffset`. */
  get(...args: [...At, lengthOrTarget: number | AnyElements<D>, targetOffset?: number, length?: number]): Elements<D>;
  /** Writes blocks of `source`. */
  putStrided(...args: [...At, source: AnyElements<D>, strides: Strides]): void;
  /** Reads blocks into `target`, and gives that back. */
  getStrided(...args: [...At, target: AnyElements<D>, strides: Strides]): Elements<D>;
  /** Reads one element atomically. */
  load(...args: At): Value<D>;
  /** Writes one element atomically. */
  store(...args: [...At, value: Input<D>]): void;
  /** Writes one element, and gives its previous value. */
  swap(...args: [...At, value: Input<D>]): Value<D>;
  /** Writes one element if it has the bits of `expected`, and gives its previous value either way. */
  compareExchange(...args: [...At, expected: Input<D>, value: Input<D>]): Value<D>;
} & {
  [O in "add" | "min" | "max" | "and" | "or" | "xor" as `fetch${Capitalize<O>}`]: (
    ...args: [...At, value: Operand<D, O>]
  ) => Value<D>;
};

/** As in node:fs: `put` returns a promise, and `putSync` blocks. */
type BothForms<C> = {
  [K in keyof C]: C[K] extends (...args: infer A) => infer R ? (...args: A) => Promise<R> : never;
} & {
  [K in keyof C & string as `${K}Sync`]: C[K];
};

interface Memory<D extends DType> extends Disposable {
  readonly dtype: D;
  /** Elements on each PE that has any. */
  readonly length: number;
  /** This PE's elements. Throws above 4 GiB, where `localView` reaches them in pieces. */
  readonly local: Elements<D>;
  /** Not collective. Some of this PE's elements, in place. */
  localView(begin: number, length: number): Elements<D>;
  /** Not collective. Waits until this PE's own element compares so with `value`, and resolves to the element. */
  waitUntil(offset: number, test: Comparison, value: Input<D>): Promise<Value<D>>;
  /** Not collective. Another handle, with its own lifetime. A handler clones a handle to keep it. */
  clone(): this;
  /** Not collective, and never waits. Drops this handle; the memory goes when every PE has dropped all of its own. */
  release(): void;
}

/** Memory of the same length on every PE of a team, which any of them reads and writes. Offsets count elements. */
export type Region<D extends DType> = BothForms<Calls<D, [pe: number, offset: number]>> &
  BothForms<{
    /** Not collective. A put, and then an addition on the same PE: whoever sees the signal sees the data. */
    putWithSignal(pe: number, offset: number, source: AnyElements<D>, signal: Signal): void;
  }> &
  Memory<D> & {
    readonly team: Team;
    /** Collective, with a barrier. Afterwards every handle throws and every view is empty. */
    free(): Promise<void>;
  };

/** Memory on one PE, which whoever holds a handle reads and writes. Only its owner has `local` and `waitUntil`. */
export type OneSidedRegion<D extends DType> = BothForms<Calls<D, [offset: number]>> &
  Memory<D> & {
    /** The world PE that has the memory. */
    readonly owner: number;
  };
