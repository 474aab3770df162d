import { checkCount } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";

const REMAINDERS = ["pad", "drop", "uneven"] as const;
const MOST_SAMPLES = 2 ** 30;

/** How a `DistributedSampler` deals. Every rank passes the same. */
export interface SamplerOptions {
  /** A new order each epoch. Default: true. */
  shuffle?: boolean;
  /** Default: 0. */
  seed?: number;
  /**
   * When the ranks do not divide the samples: "pad" repeats some (the default), "drop" leaves some out, and "uneven"
   * uses each once, for training that ends in `join`.
   */
  remainder?: (typeof REMAINDERS)[number];
}

/** The indices below `length`, in an order that depends on nothing but the arguments. */
export function shuffledIndices(length: number, seed: number, epoch: number): Uint32Array<ArrayBuffer> {
  const order = new Uint32Array(length);
  let state = Bun.hash.xxHash32(`${seed} ${epoch}`);
  const draw = () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    const twice = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((twice ^ (twice >>> 15)) >>> 0) / 2 ** 32;
  };
  for (let index = 0; index < length; index++) {
    const other = Math.floor(draw() * (index + 1));
    order[index] = order[other];
    order[other] = index;
  }
  return order;
}

/** Deals the indices of a data set to the ranks, like cards. Nothing in it is collective. */
export class DistributedSampler {
  readonly #ranks: { rank(): number; size(): number };
  readonly #samples: number;
  readonly #options: Required<SamplerOptions>;

  /** `ranks` is the `Horovod` object or a process set, and `samples` the size of the whole data set. */
  constructor(ranks: { rank(): number; size(): number }, samples: number, options: SamplerOptions = {}) {
    const { shuffle = true, seed = 0, remainder = "pad" } = options;
    if (!REMAINDERS.includes(remainder)) {
      const problem = `a sampler's remainder must be one of ${REMAINDERS.join(", ")}, but is ${show(remainder)}`;
      throw new DistributedError("configuration", problem);
    }
    if (checkCount(samples, "a sampler's number of samples") > MOST_SAMPLES) {
      throw new DistributedError("tensor", `a sampler takes at most ${MOST_SAMPLES} samples, not ${samples}`);
    }
    this.#ranks = ranks;
    this.#samples = samples;
    this.#options = { shuffle, seed: checkCount(seed, "a sampler's seed"), remainder };
  }

  /** How many samples this rank gets in an epoch. */
  get length(): number {
    const size = this.#ranks.size();
    const spare = { pad: size - 1, drop: 0, uneven: size - 1 - this.#ranks.rank() }[this.#options.remainder];
    return Math.floor((this.#samples + spare) / size);
  }

  /** This rank's samples for an epoch. */
  indices(epoch: number): Uint32Array<ArrayBuffer> {
    checkCount(epoch, "an epoch");
    const [rank, size, samples] = [this.#ranks.rank(), this.#ranks.size(), this.#samples];
    const places = new Uint32Array(this.length).map((_, turn) => (turn * size + rank) % samples);
    if (!this.#options.shuffle) return places;
    const order = shuffledIndices(samples, this.#options.seed, epoch);
    return places.map((place) => order[place]);
  }

  /** The same in batches, of which the last may be short. */
  *batches(epoch: number, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void> {
    if (!Number.isSafeInteger(batchSize) || batchSize < 1) {
      throw new DistributedError("tensor", `a batch size must be a whole number, 1 or more, but is ${show(batchSize)}`);
    }
    const indices = this.indices(epoch);
    for (let begin = 0; begin < indices.length; begin += batchSize) yield indices.subarray(begin, begin + batchSize);
  }
}
