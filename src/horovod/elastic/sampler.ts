import { checkCount } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { checkOptions } from "../../base/options.ts";
import { UndoLog } from "../../training/undo-log.ts";
import { checkBatchSize, placeAmong, type Ranks, type SamplerOptions, sampleOrder } from "../sample-order.ts";

/** How far training has come. Keep it in the state that you commit, starting from `{ epoch: 0, position: 0 }`. */
export interface SamplerProgress {
  epoch: number;
  /** How many samples of the epoch have been handed out, to all workers together. */
  position: number;
}

/**
 * Hands out each sample once an epoch, however the workers change. The epoch's order does not depend on the workers, so
 * one number says what is left of it. Nothing in it is collective.
 */
export class ElasticSampler {
  readonly #ranks: Ranks;
  readonly #orderOf: ReturnType<typeof sampleOrder>;
  #order: { epoch: number; indices: Uint32Array<ArrayBuffer> } | undefined;

  /** `ranks` is the `Horovod` object, and `samples` the size of the whole data set. */
  constructor(ranks: Ranks, samples: number, options: SamplerOptions = {}) {
    this.#ranks = ranks;
    this.#orderOf = sampleOrder(samples, checkOptions("an ElasticSampler", options, ["shuffle", "seed"]));
  }

  /**
   * This worker's batches for the rest of the epoch. `progress` counts a step when its batch is drawn, so commit
   * after the step, and moves on to the next epoch at the end. All workers get equally many batches, of which the last
   * may be short or empty.
   */
  *batches(progress: SamplerProgress, batchSize: number): Generator<Uint32Array<ArrayBuffer>, void> {
    checkBatchSize(batchSize);
    const epoch = checkCount(progress?.epoch, "the progress's epoch");
    if (this.#order?.epoch !== epoch) this.#order = { epoch, indices: this.#orderOf(epoch) };
    const { indices } = this.#order;
    if (checkCount(progress.position, "the progress's position") > indices.length) {
      const message = `the progress is at sample ${progress.position}, but the data set has only ${indices.length}`;
      throw new DistributedError("tensor", message);
    }
    while (progress.position < indices.length) {
      const [rank, size, start] = [...placeAmong(this.#ranks), progress.position];
      const count = Math.min(batchSize * size, indices.length - start);
      const edge = (worker: number) => start + Math.ceil((worker * count) / size);
      if (!advance(progress, progress.epoch, start + count)) return;
      yield indices.slice(edge(rank), edge(rank + 1));
    }
    advance(progress, progress.epoch + 1, 0);
  }
}

/** Moves `progress` on, in a way that a step coordinator can undo. False if the coordinator's epoch has ended. */
function advance(progress: SamplerProgress, epoch: number, position: number): boolean {
  const before = { epoch: progress.epoch, position: progress.position };
  if (!UndoLog.record(() => Object.assign(progress, before))) return false;
  Object.assign(progress, { epoch, position });
  return true;
}
