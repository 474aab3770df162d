import type { Limits } from "./limits.ts";
import { type Job, newJob, type View, type WorkerRecord } from "./membership.ts";

/** Where the hosts of a job keep its membership. A launcher acts only on what comes back from it. */
export interface Registry {
  /** Replaces this host's workers. */
  publish(workers: WorkerRecord[]): void;
  /** A compare-and-swap: it takes effect only if the job is still as in the last view. */
  propose(job: Job): void;
  /** Removes this host from the job. */
  close(): Promise<void>;
}

export interface RegistryListener {
  changed(view: View): void;
  /** No other host can drop this one before that time, in milliseconds since 1970. */
  leased(until: number): void;
  /** The registry is out of reach for good. */
  lost(reason: string): void;
}

/** `host` is unique to this launcher. */
export type OpenRegistry = (limits: Limits, host: string, listener: RegistryListener) => Registry;

/** The registry of a job on one host. */
export class LocalRegistry implements Registry {
  #view: View;
  #closed = false;

  constructor(
    private readonly listener: RegistryListener,
    job: Job = newJob(),
  ) {
    this.#view = { job, workers: new Map() };
  }

  publish(workers: WorkerRecord[]): void {
    this.#change({ workers: new Map(workers.map((worker) => [worker.name, worker])) });
  }

  propose(job: Job): void {
    this.#change({ job });
  }

  async close(): Promise<void> {
    this.#closed = true;
  }

  #change(part: Partial<View>): void {
    this.#view = { ...this.#view, ...part };
    queueMicrotask(() => this.#closed || this.listener.changed(this.#view));
  }
}
