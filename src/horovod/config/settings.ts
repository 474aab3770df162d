// Resolves each setting: from a HOROVOD_* variable, else from the configuration, else to its default.
import { resolve } from "node:path";
import { show } from "../../base/format.ts";
import { didYouMean } from "../../base/suggest.ts";
import type { Hierarchy } from "../../collectives/hierarchy.ts";
import { BUILT_IN_OPS, registeredReductions } from "../reductions.ts";
import { configError, readConfigFile, validate } from "./read.ts";
import { type CompressionType, type Config, configSchema, environmentSchema, PARAMETERS } from "./schema.ts";

const MIB = 1024 * 1024;

export interface CompressionSettings {
  type: CompressionType;
  /** `k`, `threshold`, `probability`, `sigma` or `bits`. */
  parameter: number;
  period: number;
  warmupSteps: number;
  seed: number;
}

export interface TimelineSettings {
  path: string;
  markCycles: boolean;
  samplingRate: number;
  includeMemory: boolean;
}

/** The launcher fills in the defaults, as a limit that was given weighs more than one that was not. */
export interface ElasticSettings {
  minWorkers: number | undefined;
  maxWorkers: number | undefined;
  initialWorkers: number | undefined;
  discoveryServer: string | undefined;
  healthCheckIntervalMs: number | undefined;
  stateBroadcastTimeoutMs: number | undefined;
}

export interface HorovodSettings {
  /** The settings that must be the same on all ranks. */
  shared: {
    compression: CompressionSettings;
    /** The fusion threshold; 0 when fusion is off. */
    fusionBytes: number;
    cacheCapacity: number;
    hierarchy: Hierarchy;
    backwardPasses: number;
    accumulationSteps: number;
    /** From an op's name to a registered reduction's. */
    customOps: Map<string, string>;
  };
  fusionBufferBytes: number;
  cycleTimeMs: number;
  shareScratch: boolean;
  /** Infinity means never, and undefined the world's own setting. */
  stall: { warningMs: number | undefined; shutdownMs: number };
  timeline: TimelineSettings | undefined;
  elastic: ElasticSettings | undefined;
  warnings: string[];
}

/** `input` is an object or a file's path. */
export function resolveHorovodSettings(input?: unknown, environment = process.env): HorovodSettings {
  const source = typeof input === "string" ? input : "Horovod configuration";
  const config = validate(configSchema, typeof input === "string" ? readConfigFile(input) : input, source) ?? {};
  const variables = Object.fromEntries(Object.entries(environment).filter(([, value]) => value?.trim()));
  const env = validate(environmentSchema, variables, "environment");
  const { optimizer_fusion: fusion, params, stall_check: stall, timeline } = config;

  const megabytes = params?.fusion_threshold_mb;
  const configuredThreshold = either(
    source,
    ["optimizer_fusion.fusion_threshold", fusion?.fusion_threshold],
    ["params.fusion_threshold_mb", megabytes && Math.floor(megabytes * MIB)],
  );
  const configuredCycle = either(
    source,
    ["optimizer_fusion.cycle_time_ms", fusion?.cycle_time_ms],
    ["params.cycle_time_ms", params?.cycle_time_ms],
  );
  const threshold = env.HOROVOD_FUSION_THRESHOLD ?? configuredThreshold ?? 64 * MIB;
  const fusionBufferBytes = fusion?.fusion_buffer_size ?? 128 * MIB;
  const checksStalls = !(env.HOROVOD_STALL_CHECK_DISABLE ?? stall?.enabled === false);
  const warningSeconds = env.HOROVOD_STALL_CHECK_TIME_SECONDS ?? stall?.warning_time_seconds ?? undefined;
  const stallTime = (seconds: number) => (checksStalls && seconds > 0 ? 1000 * seconds : Infinity);
  const filename = env.HOROVOD_TIMELINE ?? timeline?.filename;

  return {
    shared: {
      compression: resolveCompression(config.gradient_compression, source),
      fusionBytes: fusion?.enabled === false ? 0 : Math.min(threshold, fusionBufferBytes),
      cacheCapacity: env.HOROVOD_CACHE_CAPACITY ?? params?.cache_capacity ?? 16384,
      hierarchy: {
        allreduce: env.HOROVOD_HIERARCHICAL_ALLREDUCE ?? params?.hierarchical_allreduce ?? true,
        allgather: env.HOROVOD_HIERARCHICAL_ALLGATHER ?? params?.hierarchical_allgather ?? true,
      },
      backwardPasses: config.backward_passes_per_step ?? 1,
      accumulationSteps: config.gradient_accumulation_steps ?? 1,
      customOps: resolveCustomOps(config.custom_ops ?? {}, source),
    },
    fusionBufferBytes,
    cycleTimeMs: env.HOROVOD_CYCLE_TIME ?? configuredCycle ?? 1,
    shareScratch: config.gradient_compression?.memory_optimization ?? true,
    stall: {
      warningMs: checksStalls && warningSeconds === undefined ? undefined : stallTime(warningSeconds ?? 0),
      shutdownMs: stallTime(env.HOROVOD_STALL_SHUTDOWN_TIME_SECONDS ?? stall?.shutdown_time_seconds ?? 0),
    },
    timeline: filename
      ? {
          path: resolve(filename),
          markCycles: env.HOROVOD_TIMELINE_MARK_CYCLES ?? timeline?.mark_cycles ?? false,
          samplingRate: timeline?.sampling_rate ?? 1,
          includeMemory: timeline?.include_memory ?? false,
        }
      : undefined,
    elastic: config.elastic ? resolveElastic(config.elastic, source) : undefined,
    warnings: warningsAbout(Object.keys(variables)),
  };
}

type Spelling = [key: string, value: number | null | undefined];

/** The value of a setting that has two keys. They must agree if both are given. */
function either(source: string, [firstKey, first]: Spelling, [secondKey, second]: Spelling) {
  const value = first ?? second;
  if (value === (second ?? first) || typeof value !== "number") return value;
  throw configError(source, `${firstKey} and ${secondKey} are the same setting, but differ. Keep one of them.`);
}

function resolveCompression(section: Config["gradient_compression"], source: string): CompressionSettings {
  const path = "gradient_compression.compression_params";
  const type = section?.compression_type ?? "None";
  const { warmup_steps: warmup, ...parameters } = section?.compression_params ?? {};
  const own = PARAMETERS[type];
  for (const [key, value] of Object.entries(parameters)) {
    if (key === own?.key || typeof value !== "number") continue;
    const takes = `the compression_type ${type} takes ${own?.key ?? "no parameter"}`;
    throw configError(source, `${path}.${key} would have no effect, as ${takes}. Remove it, or change the type.`);
  }
  const parameter = own ? (parameters[own.key] ?? own.fallback) : 0;
  if (parameter === undefined) {
    const allowed = type === "TopK" ? "a number above 0 and at most 1" : "a number, 0 or more";
    throw configError(source, `${type} requires ${path}.${own?.key}, ${allowed}`);
  }
  const warmupSteps = either(
    source,
    ["gradient_compression.warmup_steps", section?.warmup_steps],
    [`${path}.warmup_steps`, warmup],
  );
  return {
    type,
    parameter,
    period: section?.compression_period ?? 1,
    warmupSteps: warmupSteps ?? 0,
    seed: section?.seed ?? 0,
  };
}

function resolveCustomOps(ops: Record<string, string>, source: string): Map<string, string> {
  for (const [op, reduction] of Object.entries(ops)) {
    if (BUILT_IN_OPS.has(op)) throw configError(source, `custom_ops.${op} would hide a built-in op. Rename it.`);
    if (registeredReductions.has(reduction)) continue;
    const known = [...registeredReductions.keys()].join(", ") || "none";
    const allowed = `a reduction given to registerTensorReduction before init (there are: ${known})`;
    throw configError(source, `custom_ops.${op} must be ${allowed}, but is ${show(reduction)}`);
  }
  return new Map(Object.entries(ops));
}

function resolveElastic(section: NonNullable<Config["elastic"]>, source: string): ElasticSettings {
  const ordered = (["min_workers", "initial_workers", "max_workers"] as const).filter((key) => section[key]);
  for (const [index, key] of ordered.entries()) {
    const lower = ordered[index - 1];
    if (!lower || Number(section[key]) >= Number(section[lower])) continue;
    const allowed = `at least elastic.${lower} (${section[lower]})`;
    throw configError(source, `elastic.${key} must be ${allowed}, but is ${section[key]}`);
  }
  return {
    minWorkers: section.min_workers ?? undefined,
    maxWorkers: section.max_workers ?? undefined,
    initialWorkers: section.initial_workers ?? undefined,
    discoveryServer: section.discovery_server ?? undefined,
    healthCheckIntervalMs: section.health_check_interval ? 1000 * section.health_check_interval : undefined,
    stateBroadcastTimeoutMs: section.state_broadcast_timeout ? 1000 * section.state_broadcast_timeout : undefined,
  };
}

/** An unknown variable is not an error, since images and job scripts set HOROVOD_* variables for other programs too. */
function warningsAbout(variables: string[]): string[] {
  const known = Object.keys(environmentSchema.shape);
  return variables
    .filter((name) => name.startsWith("HOROVOD_") && !known.includes(name))
    .map((name) => `ignoring ${name}, which is not a setting here.${didYouMean(name, known)}`);
}
