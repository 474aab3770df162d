// A job's processes on this host, with their input, output and signals. Fixed and elastic jobs share all of it.
import type { Settings } from "../base/settings.ts";
import { SETTINGS, variableOf } from "../base/settings-table.ts";
import { inheritedDescriptors, isOpen, placeholder } from "./descriptors.ts";
import { ignoredSignals, type Signal } from "./dispositions.ts";
import { ELASTIC_SETTINGS } from "./elastic/protocol.ts";
import { Output } from "./output.ts";
import { PeProcess, type Program } from "./pe-process.ts";
import type { PmiMessage } from "./pmi-wire.ts";
import { SignalRelay, signalStatus } from "./signals.ts";

/** A job that outlasts Ctrl-C by this long says how to end it. */
const PATIENCE_MS = 1000;

/** These are for the launcher alone. One may hold etcd's password, and a PE's children must not start jobs by them. */
const HIDDEN = Object.fromEntries(
  (["pes", ...ELASTIC_SETTINGS] as const).map((name) => [variableOf(SETTINGS[name]), undefined]),
);

/** What decides how the job goes on when a process exits. */
export interface Owner {
  /** Ends the job, unless it has ended before. Returns its status. */
  end(status: number, message?: string): number;
  /** A signal has asked the job to end, so no more processes may start. */
  stopping?(): void;
  /** A PE has found in Horovod's `init` that the job is to be elastic. */
  wantsSupervisor?(): void;
}

export class LocalPes {
  /** Set before the first start. A supervisor may take over from a fixed job. */
  owner!: Owner;
  readonly output = new Output((status, message) => this.#outputFailed(status, message));
  readonly signals: SignalRelay;
  readonly #running = new Set<PeProcess>();
  #first = true;

  private constructor(
    readonly program: Program,
    private readonly settings: Settings,
    private inherited: readonly number[],
    private readonly ignored: readonly Signal[],
  ) {
    this.signals = new SignalRelay(this.#running, ignored, settings.gracePeriodMs, {
      stopping: (signal) => this.#stopping(signal),
      end: (status, message) => this.owner.end(status, message),
    });
  }

  static async prepare(program: Program, settings: Settings): Promise<LocalPes> {
    // One after the other, lest the first's file be taken for an inherited one.
    const ignored = await ignoredSignals();
    return new LocalPes(program, settings, await inheritedDescriptors(), ignored);
  }

  /** The first process gets standard input and the other inherited descriptors. */
  start(title: string, tag: string): PeProcess {
    const pe = this.#spawn(title, tag);
    this.#first = false;
    this.#running.add(pe);
    pe.exited.then(() => this.#running.delete(pe));
    // Later, so that the caller may first start the other PEs.
    queueMicrotask(() => pe.listen((message) => this.#serve(pe, message)));
    return pe;
  }

  #spawn(title: string, tag: string): PeProcess {
    const { program, inherited, ignored } = this;
    const descriptors = Array.from({ length: Math.max(2, ...inherited) - 2 }, (_, i) => {
      if (!inherited.includes(i + 3)) return "ignore";
      return this.#first ? i + 3 : placeholder();
    });
    try {
      const options = { title, tag, stdin: this.#first, descriptors, ignored, localSize: this.settings.pes };
      return new PeProcess({ ...program, env: { ...program.env, ...HIDDEN } }, this.output, options);
    } catch (error) {
      // A program that became the launcher in `init` may have been in the middle of reading a file of its own.
      this.inherited = inherited.filter(isOpen);
      if (this.inherited.length === inherited.length) throw error;
      return this.#spawn(title, tag);
    }
  }

  #serve(pe: PeProcess, { cmd, status, signal }: PmiMessage): void {
    if (cmd === "supervise") this.owner.wantsSupervisor?.();
    else this.signals.holdExit(pe, signal ? signalStatus(signal as Signal) : Number(status));
  }

  #stopping(signal: Signal): void {
    this.owner.stopping?.();
    if (signal !== "SIGINT" || !require("node:tty").isatty(2)) return;
    const advise = () => this.output.say("waiting for the program to end. Press Ctrl-C again to kill it.");
    setTimeout(advise, PATIENCE_MS);
  }

  #outputFailed(status: number, message: string | undefined): void {
    if (!this.signals.mayHaveEndedReader) this.owner.end(status, message);
    else if (message) this.signals.status ||= status;
  }
}
