import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import { checkBatchSize, placeAmong, type Ranks, type SamplerOptions, sampleOrder } from "./sample-order.ts";

const REMAINDERS = ["pad", "drop", "uneven"];

/** Options of a `DistributedSampler`. Every rank passes the same. */
export interface DistributedSamplerOptions extends SamplerOptions {
  /**
   * When the ranks do not divide the samples: "pad" repeats some (the default), "drop" leaves some out, and "uneven"
   * uses each once, for training that ends in `join`.
   */
  remainder?: "pad" | "drop" | "uneven";
}

/** Partitions the indices of a data set among the ranks, round-robin. Nothing in it is collective. */
export class DistributedSampler {
  readonly #ranks: Ranks;
  readonly #samples: number;
  readonly #remainder: Required<DistributedSamplerOptions>["remainder"];
  readonly #orderOf: ReturnType<typeof sampleOrder>;

  /** `ranks` is the `Horovod` object or a process set, and `samples` the size of the whole data set. */
  constructor(ranks: Ranks, samples: number, options: DistributedSamplerOptions = {}) {
    const { remainder = "pad" } = checkOptions("a DistributedSampler", options, ["shuffle", "seed", "remainder"]);
    if (!REMAINDERS.includes(remainder)) {
      const problem = `a sampler's remainder must be one of ${REMAINDERS.join(", ")}, but is ${show(remainder)}`;
      throw new DistributedError("configuration", problem);
    }
    this.#ranks = ranks;
    this.#samples = samples;
    this.#remainder = remainder;
    this.#orderOf = sampleOrder(samples, options);
  }

  /** How many samples this rank gets in an epoch. */
  get length(): number {
    const [rank, size] = placeAmong(this.#ranks);
    const spare = { pad: size - 1, drop: 0, uneven: size - 1 - rank }[this.#remainder];
    return Math.floor((this.#samples + spare) / size);
  }

  /** This rank's samples for an epoch. */
  indices(epoch: number): Uint32Array<ArrayBuffer> {
    const [rank, size, order] = [...placeAmong(this.#ranks), this.#orderOf(epoch)];
    return new Uint32Array(this.length).map((_, turn) => order[(turn * size + rank) % order.length]);
  }

  /** The same in batches, of which the last may be short. */
  *batches(epoch: number, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void> {
    checkBatchSize(batchSize);
    const indices = this.indices(epoch);
    for (let begin = 0; begin < indices.length; begin += batchSize) yield indices.subarray(begin, begin + batchSize);
  }
}
