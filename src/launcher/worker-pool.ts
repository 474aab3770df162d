// This host's processes, with their input, output and signals.
import type { Settings } from "../base/settings.ts";
import { SETTINGS, variableOf } from "../base/settings-table.ts";
import { ELASTIC_SETTINGS, type Program } from "../bootstrap/launch.ts";
import { peTitle, WORKER_TITLE } from "../bootstrap/parent.ts";
import { TO_LAUNCHER, type ToLauncher } from "../bootstrap/protocol.ts";
import type { Signal } from "../bootstrap/signals.ts";
import { parseMessage } from "../bootstrap/wire.ts";
import { native } from "../native/index.ts";
import { Output } from "./output.ts";
import { PeProcess } from "./pe-process.ts";
import { SignalRelay } from "./signal-relay.ts";
import { Worker } from "./worker.ts";

/** After this many workers in a row have died before entering the job, no more are started. */
const MAX_FALSE_STARTS = 10;
const MAX_BACKOFF_MS = 2000;
/** How long a dead worker's socket may take to give up its last messages. */
const LAST_MESSAGES_MS = 200;
/** A job that outlasts Ctrl-C by this long says how to end it. */
const CTRL_C_HINT_MS = 1000;

/** Pipes are larger than usual, because at `process.exit` Bun drops whatever `process.stdout` could not yet write. */
const MAX_PIPE_BYTES = 512 << 10;
const MIN_PIPE_BYTES = 64 << 10;
/** Linux allows a user 64 MiB of pipes in all, so one job takes only a part. */
const JOB_PIPE_BYTES = 16 << 20;

/** These are for the launcher alone. One may hold etcd's password, and a PE's children must not start jobs by them. */
const HIDDEN_VARIABLES = Object.fromEntries(
  (["pes", ...ELASTIC_SETTINGS] as const).map((name) => [variableOf(SETTINGS[name]), undefined]),
);

interface PoolEvents {
  heard(worker: Worker, message: ToLauncher): void;
  /** The worker has left the pool, and all its messages have been heard. */
  exited(worker: Worker): void;
  /** This host's part must end at once. Returns its status, which an earlier failure may have set. */
  end(status: number, message?: string): number;
}

export class WorkerPool {
  readonly workers = new Set<Worker>();
  readonly output = new Output((status, message) => this.#outputFailed(status, message));
  readonly signals: SignalRelay;
  /** This launcher's name in an elastic job, which differs between two runs on one machine. Empty in a fixed job. */
  host = "";
  readonly #running = new Set<PeProcess>();
  /** Each resolves when one worker's output is all written. */
  readonly #draining = new Set<Promise<unknown>>();
  readonly #scheduled = new Set<Timer>();
  /** The descriptors that the job inherited beside its standard streams, as from `3< file` or `<(zcat x.gz)`. */
  #inherited: number[] = native.openFiles().filter((fd) => fd > 2);
  #placeholder: number | undefined;
  #started = 0;
  /** How many workers in a row have died before entering a generation. */
  #falseStarts = 0;

  constructor(
    private readonly program: Program,
    private readonly settings: Settings,
    private readonly events: PoolEvents,
  ) {
    const stopping = (signal: Signal): void => this.#stopping(signal);
    this.signals = new SignalRelay(this.#running, settings.gracePeriodMs, { stopping, end: events.end });
  }

  get fixed(): boolean {
    return this.host === "";
  }

  /** Whether no worker runs or is about to. */
  get empty(): boolean {
    return this.workers.size + this.#scheduled.size === 0;
  }

  get givenUp(): boolean {
    return this.#falseStarts >= MAX_FALSE_STARTS;
  }

  /** The processes that have started stay, as starting them again would repeat what they did before `init`. */
  makeElastic(): void {
    this.host = `${require("node:os").hostname()}-${crypto.randomUUID().slice(0, 8)}`;
    for (const worker of this.workers) worker.makeElastic(this.host);
  }

  /** Returns false, having ended the job, if the process cannot be started. */
  start(): boolean {
    const number = this.#started;
    try {
      const worker = new Worker(number, this.#spawn(number), this.settings.tagOutput);
      if (!this.fixed) worker.makeElastic(this.host);
      this.#started++;
      this.workers.add(worker);
      this.#running.add(worker.process);
      // Later, so that the caller may first start the other PEs.
      queueMicrotask(() => this.#watch(worker));
      return true;
    } catch (error) {
      const { message } = error as Error;
      const advice = /EMFILE|Too many open files/.test(message) ? ". Raise `ulimit -n`." : "";
      this.events.end(1, `could not start ${this.fixed ? `PE ${number}` : "a worker"}: ${message}${advice}`);
      return false;
    }
  }

  /** Starts workers until there are `wanted`, with exponential backoff while they die before entering the job. */
  fill(wanted: number): void {
    const staying = [...this.workers].filter((worker) => !worker.dismissed).length;
    const backoffMs = Math.min(20 * (2 ** this.#falseStarts - 1), MAX_BACKOFF_MS);
    while (staying + this.#scheduled.size < wanted && !this.givenUp) {
      const timer = setTimeout(() => this.#scheduled.delete(timer) && this.start(), backoffMs);
      this.#scheduled.add(timer);
    }
  }

  /** Call it when a worker has entered a generation, or the user has asked for another. */
  resetBackoff(): void {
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

  /** The first process gets standard input and the other inherited descriptors. */
  #spawn(number: number): PeProcess {
    const { program, settings } = this;
    const inherited = this.#inherited;
    const descriptors = Array.from({ length: Math.max(2, ...inherited) - 2 }, (_, i) => {
      if (!inherited.includes(i + 3)) return "ignore";
      if (number === 0) return i + 3;
      // The others get a folder, on which reads and writes fail. Left free, the number would name one of Bun's files.
      this.#placeholder ??= native.openRoot();
      return this.#placeholder;
    });
    const share = 2 ** Math.floor(Math.log2(JOB_PIPE_BYTES / (2 * settings.pes)));
    const pipeBytes = Math.max(MIN_PIPE_BYTES, Math.min(MAX_PIPE_BYTES, share));
    const title = this.fixed ? peTitle(number, settings.pes) : `${WORKER_TITLE}${number}`;
    try {
      const env = { ...program.env, ...HIDDEN_VARIABLES };
      return new PeProcess({ ...program, env }, { title, stdin: number === 0, descriptors, pipeBytes });
    } catch (error) {
      // A program that became the launcher in `init` may have had another thread close one of its files since.
      this.#inherited = native.openFiles().filter((fd) => inherited.includes(fd));
      if (this.#inherited.length === inherited.length) throw error;
      return this.#spawn(number);
    }
  }

  async #watch(worker: Worker): Promise<void> {
    const { process } = worker;
    const disconnected = process.listen((line) => {
      const message = parseMessage(TO_LAUNCHER, line);
      if (!message) worker.kill("wrote to a descriptor that belongs to its launcher");
      else if (message.type === "exiting") this.signals.holdExit(process, message.status);
      else this.events.heard(worker, message);
    });
    const relays = process.pipes.map((pipe, i) => {
      const stream = Bun.file(pipe.descriptors()[0]).stream();
      const relay = this.output.relay(stream, i === 0 ? 1 : 2, worker, process.exited);
      // Bun duplicates the descriptor as the relay takes the stream's reader. Keeping both could exceed `ulimit -n`.
      pipe.closeReader();
      return relay;
    });
    const drained = Promise.all(relays);
    this.#draining.add(drained);
    await process.exited;
    this.#running.delete(process);
    if (!process.disconnected) await Promise.race([disconnected, Bun.sleep(LAST_MESSAGES_MS)]);
    process.disconnect();
    this.workers.delete(worker);
    if (worker.record.generation === 0 && !worker.dismissed) this.#falseStarts++;
    this.events.exited(worker);
    await drained;
    this.#draining.delete(drained);
  }

  #stopping(signal: Signal): void {
    this.cancelStarts();
    if (signal !== "SIGINT" || !require("node:tty").isatty(2)) return;
    setTimeout(() => this.output.say("waiting for the program to end. Press Ctrl-C again to kill it."), CTRL_C_HINT_MS);
  }

  #outputFailed(status: number, message: string | undefined): void {
    if (!this.signals.mayHaveEndedReader) this.events.end(status, message);
    else if (message) this.signals.status ||= status;
  }
}
