import { checkCount } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { shuffledIndices } from "../sampler.ts";

const MOST_SAMPLES = 2 ** 30;

/** How far training has come. Keep it in the state that you commit, starting from `{ epoch: 0, position: 0 }`. */
export interface SamplerProgress {
  epoch: number;
  /** How many samples of the epoch have been dealt, to all workers together. */
  position: number;
}

/** How an `ElasticSampler` deals. Every worker passes the same. */
export interface ElasticSamplerOptions {
  /** A new order each epoch. Default: true. */
  shuffle?: boolean;
  /** Default: 0. */
  seed?: number;
}

/**
 * Deals each sample once an epoch, however the workers change. The epoch's order does not depend on the workers, so
 * one number says what is left of it. Nothing in it is collective.
 */
export class ElasticSampler {
  readonly #ranks: { rank(): number; size(): number };
  readonly #samples: number;
  readonly #options: Required<ElasticSamplerOptions>;
  #order: { epoch: number; indices: Uint32Array<ArrayBuffer> } | undefined;

  /** `ranks` is the `Horovod` object, and `samples` the size of the whole data set. */
  constructor(ranks: { rank(): number; size(): number }, samples: number, options: ElasticSamplerOptions = {}) {
    if (checkCount(samples, "a sampler's number of samples") > MOST_SAMPLES) {
      throw new DistributedError("tensor", `a sampler takes at most ${MOST_SAMPLES} samples, not ${samples}`);
    }
    this.#ranks = ranks;
    this.#samples = samples;
    this.#options = { shuffle: options.shuffle ?? true, seed: checkCount(options.seed ?? 0, "a sampler's seed") };
  }

  /**
   * This worker's batches for the rest of the epoch. `progress` counts a step as it is dealt, so commit after the step,
   * and moves on to the next epoch at the end. All workers get equally many batches, of which the last may be short or
   * empty.
   */
  *batches(progress: SamplerProgress, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void> {
    if (!Number.isSafeInteger(batchSize) || batchSize < 1) {
      throw new DistributedError("tensor", `a batch size must be a whole number, 1 or more, but is ${show(batchSize)}`);
    }
    const indices = this.#orderOf(checkCount(progress?.epoch, "the progress's epoch"));
    if (checkCount(progress.position, "the progress's position") > indices.length) {
      const message = `the progress is at sample ${progress.position}, but the data set has only ${indices.length}`;
      throw new DistributedError("tensor", message);
    }
    while (progress.position < indices.length) {
      const [rank, size, start] = [this.#ranks.rank(), this.#ranks.size(), progress.position];
      const count = Math.min(batchSize * size, indices.length - start);
      const edge = (worker: number) => start + Math.ceil((worker * count) / size);
      progress.position += count;
      yield indices.slice(edge(rank), edge(rank + 1));
    }
    progress.epoch++;
    progress.position = 0;
  }

  #orderOf(epoch: number): Uint32Array<ArrayBuffer> {
    if (this.#order?.epoch === epoch) return this.#order.indices;
    const { shuffle, seed } = this.#options;
    const inOrder = () => new Uint32Array(this.#samples).map((_, index) => index);
    this.#order = { epoch, indices: shuffle ? shuffledIndices(this.#samples, seed, epoch) : inOrder() };
    return this.#order.indices;
  }
}
