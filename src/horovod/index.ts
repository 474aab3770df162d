export { ElasticSampler, type ElasticSamplerOptions, type SamplerProgress } from "./elastic/sampler.ts";
export type { ElasticOptions, ElasticTrain } from "./elastic/types.ts";
export { init } from "./init.ts";
export { type AllreduceOp, type Reduction, registerReduction } from "./reductions.ts";
export { DistributedSampler, type SamplerOptions } from "./sampler.ts";
export type { HorovodStats } from "./stats.ts";
export type {
  AllreduceOptions,
  DistributedOptimizer,
  Gradients,
  Horovod,
  Operations,
  ProcessSet,
  Tensors,
} from "./types.ts";
