// The rules of membership, as pure functions of what the registry holds. Every host applies the same ones.

import { formatPes } from "../base/format.ts";
import type { Outcome } from "../bootstrap/protocol.ts";
import type { Contribution } from "../bootstrap/store.ts";
import type { Limits } from "./limits.ts";

/** A fault that comes back this often, with no commit beyond the highest so far, is taken for a bug. */
const MAX_FRUITLESS_RESETS = 10;

/** What a host publishes of each of its workers. */
export interface WorkerRecord {
  /** As in "node7-1f2e3d4c/0": its machine, a random part for its launcher, and its number there. */
  name: string;
  /** It has "arrived" in `init`, is "working" in a generation, or is "waiting" in `elastic` for the next one. */
  phase: "starting" | "arrived" | "waiting" | "working" | "finished";
  /** The last generation that it was told it is in, or 0. */
  generation: number;
  training: boolean;
  /** The highest commit on the worker's host, which must outlive the worker that made it. */
  highestCommit: number;
  /** What it brought to each of that generation's fences. */
  contributions: Contribution[];
  /** Why it left that generation, unless it did so to make room for newcomers. */
  fault?: string;
}

export interface Job {
  generation: number;
  /** In rank order; empty before the first generation. */
  members: string[];
  /** Whether any worker has entered `elastic`. */
  training: boolean;
  /** Workers that held a generation up. They count as lost, whether or not their host can still end them. */
  evicted: string[];
  /** As last published. Commits up to this one are replays, as after a restart from an older checkpoint. */
  highestCommit: number;
  /** How many losses the job has recovered from. */
  resets: number;
  /** How many of those there have been since the highest commit. */
  fruitlessResets: number;
  outcome?: Outcome;
  /** When etcd was given the outcome, in milliseconds since 1970. */
  endedAt?: number;
}

/** One consistent picture of the registry. */
export interface View {
  job: Job;
  workers: ReadonlyMap<string, WorkerRecord>;
}

export const machineOf = (worker: string): string => worker.slice(0, worker.lastIndexOf("-"));

export function newJob(generation = 0): Job {
  return { generation, members: [], training: false, evicted: [], highestCommit: 0, resets: 0, fruitlessResets: 0 };
}

/** The view without the evicted workers, which is what the other rules go by. */
export function withoutEvicted({ job, workers }: View): View {
  if (job.evicted.length === 0) return { job, workers };
  return { job, workers: new Map(workers.entries().filter(([name]) => !job.evicted.includes(name))) };
}

function survivors({ job, workers }: View): WorkerRecord[] {
  return job.members.flatMap((name) => workers.get(name) ?? []);
}

/** The survivors that know of the current generation. */
function entered(view: View): WorkerRecord[] {
  return survivors(view).filter(({ generation }) => generation === view.job.generation);
}

const isReady = (job: Job, worker: WorkerRecord) => worker.phase === (job.training ? "waiting" : "arrived");

/** Workers outside the generation that could enter the next. */
function newcomers({ job, workers }: View): WorkerRecord[] {
  const members = new Set(job.members);
  return [...workers.values()].filter((worker) => !members.has(worker.name) && isReady(job, worker));
}

/** Members for whom the next generation must still wait. */
function stragglers(view: View): WorkerRecord[] {
  return survivors(view).filter((worker) => worker.generation !== view.job.generation || !isReady(view.job, worker));
}

/** The workers that hold the next generation up. */
function overdue(view: View, limits: Limits): WorkerRecord[] {
  const late = stragglers(view);
  const enough = survivors(view).length + newcomers(view).length >= limits.initialWorkers;
  if (late.length > 0 || view.job.training || !enough) return late;
  // The first generation waits for every worker that is on its way, though it could do without.
  return [...view.workers.values()].filter(({ phase }) => phase === "starting");
}

/** Why a generation cannot go on. `pes` are its lost members. */
interface MembershipFailure {
  reason: string;
  pes: number[];
}

function membershipFailure(view: View): MembershipFailure | undefined {
  const { job, workers } = view;
  const lost = [...job.members.keys()].filter((pe) => !workers.has(job.members[pe]));
  if (lost.length > 0) {
    return { reason: `${formatPes(lost, "rank")} ${lost.length > 1 ? "were" : "was"} lost`, pes: lost };
  }
  const leaver = entered(view).find(({ phase }) => phase !== "working" && phase !== "finished");
  return leaver && { reason: leaver.fault ?? "new workers are joining", pes: [] };
}

/** What the workers are told of the current generation. It is worked out once for each view, in O(P). */
export interface GenerationStatus {
  ranks: ReadonlyMap<string, number>;
  /** The members that have entered the generation and are not lost, in rank order. */
  members: WorkerRecord[];
  /** How many of its fences every member has entered. */
  completeFences: number;
  failure: MembershipFailure | undefined;
  hasNewcomers: boolean;
}

export function statusOf(view: View): GenerationStatus {
  const members = entered(view);
  const fences = members.reduce((least, { contributions }) => Math.min(least, contributions.length), Infinity);
  return {
    ranks: new Map(view.job.members.map((name, pe) => [name, pe])),
    members,
    completeFences: members.length === view.job.members.length ? fences : 0,
    failure: membershipFailure(view),
    hasNewcomers: newcomers(view).length > 0,
  };
}

/** Whether a commit must be published now. Any other can wait for the next loss, which spares the registry. */
export function isFirstProgress(job: Job, commits: number): boolean {
  return commits > job.highestCommit && (job.highestCommit === 0 || job.fruitlessResets > 0);
}

/** The job's next state, if it has one now. */
export function decide(view: View, limits: Limits): Job | undefined {
  const { job, workers } = view;
  if (job.outcome) return undefined;
  if (!job.training && workers.values().some((worker) => worker.training)) return { ...job, training: true };
  const highestCommit = workers.values().reduce((highest, worker) => Math.max(highest, worker.highestCommit), 0);
  if (highestCommit > job.highestCommit) return { ...job, highestCommit, fruitlessResets: 0 };
  const current = entered(view);
  const whole = current.length === job.members.length;
  if (whole && current.length > 0 && current.every(({ phase }) => phase === "finished")) return { ...job, outcome: {} };
  if (stragglers(view).length > 0) return undefined;

  // Members that make room for newcomers may make one another's calls fail, which is no fault.
  const faulty = job.members.length > 0 && (!whole || current.every((worker) => worker.fault !== undefined));
  const failure = faulty && job.training ? exhaustion(job, limits, membershipFailure(view)?.reason) : undefined;
  if (failure) return { ...job, outcome: { failure } };
  const members = [...current, ...newcomers(view)].slice(0, limits.maxWorkers);
  if (members.length < (job.training ? limits.minWorkers : limits.initialWorkers)) return undefined;
  if (!job.training && workers.values().some(({ phase }) => phase === "starting")) return undefined;
  if (faulty && job.fruitlessResets >= MAX_FRUITLESS_RESETS) {
    return { ...job, outcome: { failure: `the workers could not start together: ${membershipFailure(view)?.reason}` } };
  }
  return {
    ...job,
    // A registry that has lost its data must not bring back an old number.
    generation: members.reduce((last, { generation }) => Math.max(last, generation), job.generation) + 1,
    members: members.map(({ name }) => name),
    resets: job.resets + Number(faulty && job.training),
    fruitlessResets: job.fruitlessResets + Number(faulty),
  };
}

/** The job's failure, if it may not recover from one more loss. */
function exhaustion(job: Job, limits: Limits, reason: string | undefined): string | undefined {
  if (job.resets >= limits.resetLimit)
    return `${reason}, and the job has used up its reset limit of ${limits.resetLimit}`;
  if (job.fruitlessResets >= MAX_FRUITLESS_RESETS) {
    return `${reason}, and the job has already been reset ${job.fruitlessResets} times in a row with no new commit`;
  }
}

/** The job's next state when the wait for a generation has run out. */
export function decideAtTimeout(view: View, limits: Limits): Job {
  // All hosts time the same wait, so another may just have evicted whoever was late.
  const next = decide(view, limits);
  if (next) return next;
  const { job } = view;
  const late = overdue(view, limits).map(({ name }) => name);
  if (late.length > 0) return { ...job, evicted: [...job.evicted, ...late] };
  return { ...job, outcome: { failure: shortage(view, limits) } };
}

/** Why no generation has formed, though no member is holding it up. */
function shortage(view: View, limits: Limits): string {
  const have = survivors(view).length + newcomers(view).length;
  const waited = `after ${limits.timeoutMs / 1000} s`;
  if (!view.job.training) return `${waited} only ${have} of the ${limits.initialWorkers} initial workers had started`;
  const cause = membershipFailure(view)?.reason ?? "the job was restarted";
  return `${cause}, and ${waited} the job still had ${have} worker(s), below its minimum of ${limits.minWorkers}`;
}
