// What a supervisor and its workers say to each other.

import { DistributedError } from "../../base/errors.ts";
import { MAX_TIMER_MS } from "../../base/timers.ts";

/** Any of these makes a job elastic from its start. */
export const ELASTIC_SETTINGS = [
  "minNp",
  "maxNp",
  "resetLimit",
  "discoveryServer",
  "discoveryCa",
  "discoveryCert",
  "discoveryKey",
] as const;

/** From `phyllo run`'s flags, or from the `elastic` section of a Horovod configuration. */
export interface SupervisionOptions {
  /** Workers on this host. */
  localWorkers?: number;
  minWorkers?: number;
  maxWorkers?: number;
  initialWorkers?: number;
  resetLimit?: number;
  discoveryServer?: string;
  healthCheckMs?: number;
  timeoutMs?: number;
  /** The wait for the first generation, if the program has a `timeoutMs`. */
  startTimeoutMs?: number;
}

export type Limits = Required<Omit<SupervisionOptions, "discoveryServer" | "startTimeoutMs">>;

/** Each option that `first` gives, and else that of `second`. */
export function mergeOptions(first: SupervisionOptions, second: SupervisionOptions): SupervisionOptions {
  return { ...second, ...Object.fromEntries(Object.entries(first).filter(([, value]) => value !== undefined)) };
}

/** Fills in the defaults, and checks that the counts fit together. */
export function resolveLimits(options: SupervisionOptions): Limits {
  const { minWorkers = 1, maxWorkers = Infinity, resetLimit = Infinity } = options;
  const oneHost = options.discoveryServer === undefined;
  const localWorkers = options.localWorkers ?? options.initialWorkers ?? minWorkers;
  const wanted = Math.min(Math.max(options.initialWorkers ?? localWorkers, minWorkers), maxWorkers);
  const refuse = (problem: string) => new DistributedError("configuration", `an elastic job cannot ${problem}`);
  if (maxWorkers < minWorkers) throw refuse(`have at least ${minWorkers} and at most ${maxWorkers} workers`);
  if (localWorkers > maxWorkers) throw refuse(`start ${localWorkers} workers when its maximum is ${maxWorkers}`);
  if (oneHost && localWorkers < minWorkers) {
    throw refuse(
      `start ${localWorkers} workers when its minimum is ${minWorkers}, unless --discovery-server adds hosts`,
    );
  }
  const healthCheckMs = Math.min(options.healthCheckMs ?? 30_000, MAX_TIMER_MS);
  const timeoutMs = Math.min(options.timeoutMs ?? 300_000, MAX_TIMER_MS);
  const initialWorkers = oneHost ? localWorkers : wanted;
  return { localWorkers, minWorkers, maxWorkers, initialWorkers, resetLimit, healthCheckMs, timeoutMs };
}

/** A worker's place in a generation. */
export interface Assignment {
  generation: number;
  pe: number;
  /** The workers' names, in rank order. */
  members: string[];
  /** Whether the job has committed anything, so that starting from the initial state would lose work. */
  committed: boolean;
  healthCheckMs: number;
  timeoutMs: number;
}

export interface Outcome {
  /** Absent if training ended well. */
  failure?: string;
  /** The job's exit status, if the workers are to be ended at once and not left to handle the failure. */
  exitCode?: number;
}

export type ToSupervisor =
  /** In `init`, and wants its first world. */
  | { type: "arrived"; pid: number; options: SupervisionOptions; fault?: string }
  /** Has entered `elastic`. */
  | { type: "training" }
  /** In `elastic`, and wants the next generation. No fault means that it is new, or is making room for one that is. */
  | { type: "waiting"; fault?: string }
  | { type: "card"; generation: number; card: string }
  /** Has changed the state in this generation, and committed it. `commits` counts from the start of training. */
  | { type: "progress"; commits: number }
  | { type: "finished" }
  | { type: "failed"; outcome: Outcome };

export type ToWorker =
  | ({ type: "assignment" } & Assignment)
  /** Training has begun, so the worker sets itself up alone and enters at a commit. */
  | { type: "late" }
  | { type: "cards"; cards: string[] }
  | { type: "broken"; reason: string; pes: number[] }
  | { type: "newcomers"; waiting: boolean }
  /** No other host can drop this one before that time, in milliseconds since 1970 on this host's clock. */
  | { type: "lease"; until: number }
  | { type: "over"; outcome: Outcome };
