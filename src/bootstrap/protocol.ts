// The messages between Phyllo's launcher and a process that it has started, over the one socket that they share.
// The PEs of a fixed job are the members of generation 0, and need no assignment.
import { MAX_TIMER_MS } from "../base/timers.ts";
import {
  between,
  type Checked,
  isCount,
  isFlag,
  isText,
  listOf,
  type MessageOf,
  optional,
  recordOf,
  shape,
} from "./wire.ts";

const isDuration = between(0, MAX_TIMER_MS);
const isContribution = recordOf(isText);

const isConfiguration = shape({
  minWorkers: optional(isCount),
  maxWorkers: optional(isCount),
  initialWorkers: optional(isCount),
  discoveryServer: optional(isText),
  healthCheckMs: optional(isDuration),
  timeoutMs: optional(isDuration),
  /** The wait for the first generation, if the program has a `timeoutMs`. */
  startTimeoutMs: optional(isDuration),
});

/** What a program's configuration says about its elastic job. */
export type ElasticConfiguration = Checked<typeof isConfiguration>;

const isOutcome = shape({
  /** Absent if the job ended well. */
  failure: optional(isText),
  /** The job's exit status, if the workers are to be ended at once and not left to handle the failure. */
  exitCode: optional(between(1, 255)),
});

export type Outcome = Checked<typeof isOutcome>;

export const TO_LAUNCHER = {
  fence: { generation: isCount, contribution: isContribution },
  /** Asks which PEs have not entered the sender's fence. */
  whoIsAbsent: {},
  /** In a fixed job, the PE is exiting cleanly. In an elastic one, its `train` has returned. */
  finished: {},
  failed: { outcome: isOutcome },
  /** The process is exiting early with this status, and waits until the launcher closes the socket. */
  exiting: { status: isCount },

  // The rest are an elastic job's. The first of them turns a fixed job into an elastic one.
  /** The worker is in `init`, and wants its first generation. */
  arrived: { configuration: isConfiguration, fault: optional(isText) },
  /** The worker has entered `elastic`. */
  training: {},
  /** The worker wants the next generation. With no fault it is new, or is making room for one that is. */
  waiting: { fault: optional(isText) },
  /** The worker has committed a changed state. `commits` counts from the start of training. */
  progress: { commits: isCount },
};

export const TO_WORKER = {
  /** The fence is complete. The contributions are in rank order. */
  fenced: { contributions: listOf(isContribution) },
  absent: { pes: listOf(isCount) },

  // The rest are an elastic job's.
  assignment: {
    generation: isCount,
    pe: isCount,
    /** The workers' names, in rank order. */
    members: listOf(isText),
    /** Whether the job has committed anything, so that starting from the initial state would lose work. */
    committed: isFlag,
    healthCheckMs: isDuration,
    timeoutMs: isDuration,
  },
  /** Training began without the worker, which sets itself up alone and enters at a commit. */
  late: {},
  /** The worker's generation cannot go on. `pes` are its lost members. */
  broken: { reason: isText, pes: listOf(isCount) },
  /** Whether new workers are waiting to enter at the next commit. */
  newcomers: { waiting: isFlag },
  /** No other host can drop this one before that time, in milliseconds since 1970 on this host's clock. */
  lease: { until: isCount },
  over: { outcome: isOutcome },
};

export type ToLauncher = MessageOf<typeof TO_LAUNCHER>;
export type ToWorker = MessageOf<typeof TO_WORKER>;

/** A worker's rank in a generation, and that generation's members and limits. */
export type Assignment = Extract<ToWorker, { type: "assignment" }>;
