import { type Job, newJob, type View, type WorkerRecord } from "./job.ts";
import type { Limits } from "./protocol.ts";

/** Where the hosts of a job keep its membership. A supervisor acts only on what comes back from it. */
export interface Registry {
  /** Replaces this host's workers. */
  publish(workers: WorkerRecord[]): void;
  /** Takes effect only if the job is still as in the last view. */
  propose(job: Job): void;
  /** This host leaves. */
  close(): Promise<void>;
}

export interface RegistryListener {
  changed(view: View): void;
  /** See the message "lease". */
  leased(until: number): void;
  /** The registry is out of reach for good. */
  lost(reason: string): void;
}

/** `servers` is the discovery server's address, if the job has one. `host` is unique to this supervisor. */
export type OpenRegistry = (
  servers: string | undefined,
  host: string,
  limits: Limits,
  listener: RegistryListener,
) => Registry;

/** The registry of a job on one host. */
export class LocalRegistry implements Registry {
  readonly #listener: RegistryListener;
  #view: View = { job: newJob(), workers: new Map() };

  constructor(listener: RegistryListener) {
    this.#listener = listener;
  }

  publish(workers: WorkerRecord[]): void {
    this.#change({ workers: new Map(structuredClone(workers).map((worker) => [worker.name, worker])) });
  }

  propose(job: Job): void {
    this.#change({ job });
  }

  async close(): Promise<void> {}

  #change(part: Partial<View>): void {
    this.#view = { ...this.#view, ...part };
    queueMicrotask(() => this.#listener.changed(this.#view));
  }
}
