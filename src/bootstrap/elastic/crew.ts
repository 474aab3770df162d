import { randomBytes } from "node:crypto";
import { closeSync } from "node:fs";
import { hostname } from "node:os";
import type { LocalPes } from "../local-pes.ts";
import { WORKER_TITLE } from "../parent.ts";
import type { PeProcess } from "../pe-process.ts";
import type { ToSupervisor } from "./protocol.ts";
import { WorkerProcess } from "./worker-process.ts";

/** After this many workers in a row have died before entering the job, no more are started. */
const MAX_FALSE_STARTS = 10;
const MAX_PAUSE_MS = 2000;
/** How long a dead worker's last messages may take to be read. */
const LAST_WORDS_MS = 200;

interface CrewEvents {
  heard(worker: WorkerProcess, message: ToSupervisor): void;
  exited(worker: WorkerProcess): void;
  unstartable(error: Error): void;
}

/** This host's workers, kept at the number wanted. */
export class Crew {
  /** Differs between two runs on one host. */
  readonly host = `${hostname()}-${randomBytes(4).toString("hex")}`;
  readonly workers = new Set<WorkerProcess>();
  readonly #draining = new Set<Promise<unknown>>();
  readonly #scheduled = new Set<Timer>();
  #started = 0;
  #falseStarts = 0;

  constructor(
    private readonly pes: LocalPes,
    private readonly tagged: boolean,
    private readonly events: CrewEvents,
  ) {}

  /** Whether no worker runs or is about to. */
  get empty(): boolean {
    return this.workers.size + this.#scheduled.size === 0;
  }

  get givenUp(): boolean {
    return this.#falseStarts >= MAX_FALSE_STARTS;
  }

  /** Starts workers until there are `wanted`, the more slowly the more have died at their start. */
  fill(wanted: number): void {
    const staying = () => [...this.workers].filter((worker) => !worker.dismissed).length + this.#scheduled.size;
    while (staying() < wanted && !this.givenUp) {
      const pauseMs = Math.min(20 * (2 ** this.#falseStarts - 1), MAX_PAUSE_MS);
      const timer = setTimeout(() => {
        this.#scheduled.delete(timer);
        this.#start();
      }, pauseMs);
      this.#scheduled.add(timer);
    }
  }

  /** A worker has got as far as a generation, or the user has asked for another. */
  forgive(): void {
    this.#falseStarts = 0;
  }

  cancelStarts(): void {
    for (const timer of this.#scheduled) clearTimeout(timer);
    this.#scheduled.clear();
  }

  /** Resolves when all that the workers so far have printed is written. */
  async drained(): Promise<void> {
    await Promise.all(this.#draining);
  }

  /** Takes on a process that is running already, or has run. */
  adopt(process: PeProcess): void {
    process.tag = this.#nextTag;
    const worker = new WorkerProcess(this.host, this.#started++, process);
    this.workers.add(worker);
    void this.#watch(worker);
  }

  get #nextTag(): string {
    return this.tagged ? `[worker ${this.#started}] ` : "";
  }

  #start(): void {
    try {
      const process = this.pes.start(`${WORKER_TITLE}${this.#started}`, this.#nextTag);
      closeSync(process.socket("pmi"));
      this.adopt(process);
    } catch (error) {
      this.events.unstartable(error as Error);
    }
  }

  async #watch(worker: WorkerProcess): Promise<void> {
    const { channel, process } = worker;
    channel.intercept = (message) => {
      worker.hear(message);
      this.events.heard(worker, message);
      return true;
    };
    this.#draining.add(process.drained);
    await process.exited;
    await Promise.race([channel.closed, Bun.sleep(LAST_WORDS_MS)]);
    channel.socket.destroy();
    this.workers.delete(worker);
    if (worker.record.generation === 0 && !worker.dismissed) this.#falseStarts++;
    this.events.exited(worker);
    await process.drained;
    this.#draining.delete(process.drained);
  }
}
