/** What this rank has measured since `init`. */
export interface HorovodStats {
  /** Tensors reduced, gradients included. */
  allreduceOps: number;
  /** The exchanges in which they travelled, after fusion. */
  allreduceExchanges: number;
  /** Time spent fusing, compressing and exchanging them. */
  allreduceTimeSec: number;
  /** Their size after compression. */
  compressedBytes: number;
  /** Their size before it. */
  uncompressedBytes: number;
  /** `compressedBytes / uncompressedBytes`, and 1 before any tensor. */
  compressionRatio: number;
  /** Rounds in which the ranks had to compare names and shapes. */
  negotiations: number;
  /** Operations that the response cache let through without that. */
  cacheHits: number;
  /** Changes of the set of workers. */
  elasticEvents: number;
  /** Events that this rank wrote to the timeline. */
  timelineEvents: number;
}

export class Counters implements Omit<HorovodStats, "compressionRatio"> {
  allreduceOps = 0;
  allreduceExchanges = 0;
  allreduceTimeSec = 0;
  compressedBytes = 0;
  uncompressedBytes = 0;
  negotiations = 0;
  cacheHits = 0;
  elasticEvents = 0;
  timelineEvents = 0;
}

export function statsOf(counters: Counters): HorovodStats {
  const { compressedBytes, uncompressedBytes } = counters;
  return { ...counters, compressionRatio: uncompressedBytes ? compressedBytes / uncompressedBytes : 1 };
}
