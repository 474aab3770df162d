// What the samplers share: the order in which an epoch visits a data set.
import { checkCount } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";

const MOST_SAMPLES = 2 ** 30;

/** How a sampler orders an epoch. Every rank passes the same. */
export interface SamplerOptions {
  /** A new order each epoch. Default: true. */
  shuffle?: boolean;
  /** Default: 0. */
  seed?: number;
}

/** The ranks among which a sampler partitions the data: the `Horovod` object or a process set. */
export interface Ranks {
  rank(): number;
  size(): number;
}

/** A worker that has yet to enter a running job has rank -1, and is the only member of its world. */
export function placeAmong(ranks: Ranks): [rank: number, size: number] {
  return [Math.max(ranks.rank(), 0), ranks.size()];
}

export function checkBatchSize(size: number): void {
  if (Number.isSafeInteger(size) && size >= 1) return;
  throw new DistributedError("tensor", `a batch size must be a whole number, 1 or more, but is ${show(size)}`);
}

/** Checks its arguments, and gives the function from an epoch to its order, which depends on nothing else. */
export function sampleOrder(samples: number, { shuffle = true, seed = 0 }: SamplerOptions) {
  if (checkCount(samples, "a sampler's number of samples") > MOST_SAMPLES) {
    throw new DistributedError("tensor", `a sampler takes at most ${MOST_SAMPLES} samples, not ${samples}`);
  }
  if (typeof shuffle !== "boolean") {
    throw new DistributedError("configuration", `a sampler's shuffle must be true or false, but is ${show(shuffle)}`);
  }
  checkCount(seed, "a sampler's seed");
  return (epoch: number): Uint32Array<ArrayBuffer> => {
    checkCount(epoch, "an epoch");
    return shuffle ? shuffledIndices(samples, seed, epoch) : new Uint32Array(samples).map((_, index) => index);
  };
}

/** The inside-out Fisher-Yates shuffle, drawing from SplitMix32. */
function shuffledIndices(length: number, seed: number, epoch: number): Uint32Array<ArrayBuffer> {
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
