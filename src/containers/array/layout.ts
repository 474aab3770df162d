import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { native } from "../../native/index.ts";

/**
 * Which PE owns which index. Native code's `Layout` defines that, and gives the parts' lengths. Only the conversions of
 * one index are repeated here, for scalar calls and `fill`: a native call takes about four times as long as they do.
 * A property test in test/spmd/array-handles.ts holds the two together.
 */
export class Layout {
  readonly length: number;
  readonly #parts: number;
  /** For parts that lie end to end: where each starts, and last the length. */
  readonly #starts: number[] = [0];

  /** With a `blockSize` of 0 the parts lie end to end. With any other, the layout is block-cyclic. */
  constructor(
    readonly name: string,
    readonly blockSize: number,
    readonly partLengths: readonly number[],
  ) {
    for (const [part, length] of partLengths.entries()) this.#starts.push(this.#starts[part] + length);
    this.#parts = partLengths.length;
    this.length = this.#starts[this.#parts];
  }

  /** Checks a user's `distribution`. */
  static of(distribution: unknown, length: number, parts: number): Layout {
    const make = (name: string, size: number) => new Layout(name, size, native.arrayPartLengths(length, parts, size));
    if (distribution === "block") return make("block", 0);
    if (distribution === "cyclic") return make("cyclic", 1);
    const { blockSize, ...others } = (distribution ?? {}) as { blockSize: number };
    if (Number.isSafeInteger(blockSize) && blockSize > 0 && Object.keys(others).length === 0) {
      return make(`block-cyclic by ${blockSize}`, Math.min(blockSize, Math.max(length, 1)));
    }
    const forms = `"block", "cyclic" or { blockSize: n } with a whole n above 0`;
    throw new DistributedError("tensor", `a distribution must be ${forms}, but is ${show(distribution)}`);
  }

  owner(index: number): number {
    if (this.blockSize > 0) return Math.floor(index / this.blockSize) % this.#parts;
    let low = 0;
    let high = this.#parts - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#starts[middle + 1] <= index) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** How many of a part's elements have a lower index. For the index's owner, that is its offset. */
  countBelow(part: number, index: number): number {
    const { blockSize } = this;
    if (blockSize === 0)
      return Math.min(Math.max(index, this.#starts[part]), this.#starts[part + 1]) - this.#starts[part];
    const round = this.round(index);
    const inBlock = index - (round * this.#parts + part) * blockSize;
    return round * blockSize + Math.min(Math.max(inBlock, 0), blockSize);
  }

  /** The index at an offset in a part. */
  index(part: number, offset: number): number {
    const { blockSize } = this;
    if (blockSize === 0) return this.#starts[part] + offset;
    if (blockSize === 1) return offset * this.#parts + part;
    const round = Math.floor(offset / blockSize);
    return (round * this.#parts + part) * blockSize + offset - round * blockSize;
  }

  /** A round is one block for each part. If the parts lie end to end, all indices are in round 0. */
  round(index: number): number {
    return this.blockSize === 0 ? 0 : Math.floor(index / (this.blockSize * this.#parts));
  }
}
