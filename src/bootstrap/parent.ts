// What a process learns as Phyllo's launcher starts it. Its role is in its name (argv[0]): unlike a variable, no
// child inherits that, so none takes itself for a member of the job.

export const peTitle = (pe: number, size: number): string => `phyllo-pe-${pe}-of-${size}`;

/** The name of an elastic job's worker is this and the worker's number. */
export const WORKER_TITLE = "phyllo-worker-";

const match = /^phyllo-pe-(\d+)-of-(\d+)$/.exec(process.argv0);

/** Set if this process was started as a PE of a fixed job. */
export const FIXED_RANK: { pe: number; size: number } | undefined = match
  ? { pe: Number(match[1]), size: Number(match[2]) }
  : undefined;

let worker = process.argv0.startsWith(WORKER_TITLE);

/** Whether this process is a worker of an elastic job. */
export const isWorker = (): boolean => worker;

/** A PE of a fixed job becomes a worker when its Horovod configuration makes the job elastic. */
export function becomeWorker(): void {
  worker = true;
}

export interface Handover {
  /** The socket to the launcher, which comes after the descriptors that the job inherited. */
  readonly fd: number;
  /** The signals that the job inherited as ignored. `Bun.spawn` resets them. */
  readonly ignored: readonly NodeJS.Signals[];
}

export const HANDOVER_VARIABLE = "_PHYLLO_HANDOVER";

/** Set if Phyllo's launcher started this process. */
export const HANDOVER: Handover | undefined =
  worker || FIXED_RANK ? JSON.parse(process.env[HANDOVER_VARIABLE] ?? "null") : undefined;
