import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";

/** Which PE owns which index. Native code has the same rules, in `array/layout.rs`. */
export class Layout {
  readonly length: number;
  readonly #parts: number;
  /** For parts that lie end to end: where each starts, and last the length. */
  readonly #starts: readonly number[];

  /** A `blockSize` of 0 lays the parts end to end, and any other deals blocks to them in turn. */
  private constructor(
    readonly name: string,
    readonly blockSize: number,
    starts: readonly number[],
  ) {
    this.#starts = starts;
    this.#parts = starts.length - 1;
    this.length = starts[this.#parts];
  }

  static of(distribution: unknown, length: number, parts: number): Layout {
    const starts = Array.from({ length: parts + 1 }, (_, part) => evenStart(length, parts, part));
    if (distribution === "block") return new Layout("block", 0, starts);
    if (distribution === "cyclic") return new Layout("cyclic", 1, starts);
    const { blockSize, ...others } = (distribution ?? {}) as { blockSize: number };
    if (Number.isSafeInteger(blockSize) && blockSize > 0 && Object.keys(others).length === 0) {
      return new Layout(`block-cyclic by ${blockSize}`, Math.min(blockSize, Math.max(length, 1)), starts);
    }
    const forms = `"block", "cyclic" or { blockSize: n } with a whole n above 0`;
    throw new DistributedError("tensor", `a distribution must be ${forms}, but is ${show(distribution)}`);
  }

  static uneven(lengths: readonly number[]): Layout {
    const starts = [0];
    for (const [part, length] of lengths.entries()) starts.push(starts[part] + length);
    return new Layout("uneven", 0, starts);
  }

  get longestPart(): number {
    let longest = 0;
    for (let part = 0; part < this.#parts; part++) longest = Math.max(longest, this.countBelow(part, this.length));
    return longest;
  }

  owner(index: number): number {
    if (this.blockSize > 0) return Math.floor(index / this.blockSize) % this.#parts;
    let [low, high] = [0, this.#parts - 1];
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

  /** The end of the run of consecutive indices that one part owns, from `index` on. */
  runEnd(index: number): number {
    const { blockSize } = this;
    if (blockSize === 0 || this.#parts === 1) return this.#starts[this.owner(index) + 1];
    return Math.min((Math.floor(index / blockSize) + 1) * blockSize, this.length);
  }

  /** The indices fall into rounds, within each of which the owners ascend. */
  round(index: number): number {
    return this.blockSize === 0 ? 0 : Math.floor(index / (this.blockSize * this.#parts));
  }
}

/** Where a part starts if the parts' lengths differ by at most one, and the longer come first. */
export function evenStart(length: number, parts: number, part: number): number {
  return part * Math.floor(length / parts) + Math.min(part, length % parts);
}
