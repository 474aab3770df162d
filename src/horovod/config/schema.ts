// The keys of a configuration and the values that each allows. Every key may be left out or null.
import { z } from "zod";
import { MAX_TIMER_MS } from "../../base/timers.ts";

function number(allowed: string, test: (value: number) => boolean) {
  return z.number(allowed).refine(test, allowed).nullish();
}

function whole(least: number, most = Number.MAX_SAFE_INTEGER) {
  const range = most === Number.MAX_SAFE_INTEGER ? `, ${least} or more` : ` from ${least} to ${most}`;
  return number(`a whole number${range}`, (value) => Number.isInteger(value) && value >= least && value <= most);
}

function section<Shape extends z.ZodRawShape>(shape: Shape) {
  const keys = Object.keys(shape).join(", ");
  const error = (issue: { code: string }) => (issue.code === "unrecognized_keys" ? keys : `a section with ${keys}`);
  return z.strictObject(shape, { error }).nullish();
}

const amount = number("a number, 0 or more", (value) => value >= 0);
const fraction = number("a number above 0 and at most 1", (value) => value > 0 && value <= 1);
const seconds = number("a number of seconds above 0", (value) => value > 0);
const secondsOrNever = number("a number of seconds, or 0 for never", (value) => value >= 0);
const milliseconds = number(`a number from 0 to ${MAX_TIMER_MS}`, (value) => value >= 0 && value <= MAX_TIMER_MS);
const text = z.string("text").min(1, "text that is not empty").nullish();
// Horovod's own YAML reader takes yes, no, on and off.
const flag = z.union([z.boolean(), z.stringbool()], "true or false").nullish();

/** The parameter of each compressor, and its default where it has one. */
export const PARAMETERS = {
  None: undefined,
  Fp16: undefined,
  TopK: { key: "k", fallback: undefined },
  RandomK: { key: "k", fallback: 0.01 },
  Threshold: { key: "threshold", fallback: undefined },
  Bernoulli: { key: "probability", fallback: 0.01 },
  Gaussian: { key: "sigma", fallback: 1 },
  Quantization: { key: "bits", fallback: 8 },
} as const;
export type CompressionType = keyof typeof PARAMETERS;
const TYPES = Object.keys(PARAMETERS) as CompressionType[];
const inOwnCase = (name: unknown) =>
  TYPES.find((type) => typeof name === "string" && type.toLowerCase() === name.toLowerCase()) ?? name;

const compression = section({
  compression_type: z.preprocess(inOwnCase, z.enum(TYPES, `one of ${TYPES.join(", ")}`)).nullish(),
  compression_params: section({
    k: fraction,
    threshold: amount,
    probability: fraction,
    sigma: amount,
    bits: whole(1, 16),
    warmup_steps: whole(0),
  }),
  memory_optimization: flag,
  compression_period: whole(1),
  warmup_steps: whole(0),
  seed: whole(0),
});

/** A key of Horovod's that could have no effect here. */
const refused = (reason: string) => z.null(`left out, as ${reason}`).optional();
const noAutotuning = flag.refine((enabled) => !enabled, "off, as Phyllo does not tune itself");

export const configSchema = section({
  gradient_compression: compression,
  timeline: section({
    filename: text,
    mark_cycles: flag,
    sampling_rate: number("a number from 0 to 1", (value) => value >= 0 && value <= 1),
    include_memory: flag,
  }),
  elastic: section({
    min_workers: whole(1),
    max_workers: whole(1),
    initial_workers: whole(1),
    discovery_server: text,
    health_check_interval: seconds,
    state_broadcast_timeout: seconds,
  }),
  optimizer_fusion: section({
    enabled: flag,
    fusion_threshold: whole(0),
    cycle_time_ms: milliseconds,
    fusion_buffer_size: whole(1, 2 ** 32),
  }),
  backward_passes_per_step: whole(1),
  gradient_accumulation_steps: whole(1),
  custom_ops: z.record(z.string(), z.string("the name of a reduction"), "a map from names to reductions").nullish(),
  params: section({
    fusion_threshold_mb: amount,
    cycle_time_ms: milliseconds,
    cache_capacity: whole(0),
    hierarchical_allreduce: flag,
    hierarchical_allgather: flag,
  }),
  stall_check: section({ enabled: flag, warning_time_seconds: secondsOrNever, shutdown_time_seconds: secondsOrNever }),
  // Its other keys say how to tune, and so mean nothing to Horovod either while it is off.
  autotune: z.looseObject({ enabled: noAutotuning }, "a section with enabled").nullish(),
  controller: refused("Phyllo finds its launcher by itself and uses neither MPI nor Gloo"),
  library_options: refused("Phyllo uses none of MPI, Gloo, NCCL and oneCCL"),
  logging: refused("Phyllo keeps no log; stall_check governs its stall reports"),
});
export type Config = NonNullable<z.output<typeof configSchema>>;

function variable<T extends z.ZodType<unknown, number | null | undefined>>(schema: T) {
  return z.preprocess((value) => (value === undefined ? value : Number(value)), schema).optional();
}

export const environmentSchema = z.object({
  HOROVOD_FUSION_THRESHOLD: variable(whole(0)),
  HOROVOD_CYCLE_TIME: variable(milliseconds),
  HOROVOD_CACHE_CAPACITY: variable(whole(0)),
  HOROVOD_HIERARCHICAL_ALLREDUCE: flag,
  HOROVOD_HIERARCHICAL_ALLGATHER: flag,
  HOROVOD_AUTOTUNE: noAutotuning,
  HOROVOD_TIMELINE: text,
  HOROVOD_TIMELINE_MARK_CYCLES: flag,
  HOROVOD_STALL_CHECK_DISABLE: flag,
  HOROVOD_STALL_CHECK_TIME_SECONDS: variable(secondsOrNever),
  HOROVOD_STALL_SHUTDOWN_TIME_SECONDS: variable(secondsOrNever),
});
