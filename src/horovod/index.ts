export { ElasticSampler, type SamplerProgress } from "./elastic/sampler.ts";
export type { ElasticOptions, ElasticTrain } from "./elastic/types.ts";
export { init } from "./init.ts";
export { type AllreduceOp, registerTensorReduction, type TensorReduction } from "./reductions.ts";
export type { SamplerOptions } from "./sample-order.ts";
export { DistributedSampler, type DistributedSamplerOptions } from "./sampler.ts";
export type { HorovodStats } from "./stats.ts";
export type {
  AllreduceOptions,
  DistributedOptimizer,
  Gradients,
  Horovod,
  HorovodOperations,
  ProcessSet,
  Tensors,
} from "./types.ts";
