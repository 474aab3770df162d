// Signals between a launcher and its PEs.
import { formatSeconds } from "../base/format.ts";
import { MAX_TIMER_MS } from "../base/timers.ts";
import { HARMLESS_SIGNALS, IGNORED_SIGNALS, SIGNALS, type Signal, signalStatus } from "../bootstrap/signals.ts";
import type { PeProcess } from "./pe-process.ts";

/** These ask a job to end. */
const ENDING: readonly Signal[] = ["SIGINT", "SIGTERM"];
/** A terminal sends these to a whole process group, and so the PEs' children get them too. */
const FROM_TERMINAL: readonly Signal[] = ["SIGINT", "SIGHUP", "SIGQUIT", "SIGWINCH"];
/** Whoever sends one of these knows why the job ended, and is not told. */
const SELF_EVIDENT: readonly Signal[] = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"];
/** One Ctrl-C comes twice within this time if a wrapper, such as `bun run`, passes on its own copy. */
const SAME_CTRL_C_MS = 100;
/** Once a signal has ended the PEs, the launcher gets this long to pass on their output and tidy up. */
const CLEAN_UP_MS = 1200;

/** Whether a handler of the signal would exit with this status if all went well. */
const explains = (name: Signal, status: number): boolean => status === 0 || status === signalStatus(name);

interface SignalEvents {
  /** The grace period has begun. */
  stopping(signal: Signal): void;
  /** The PEs are being ended with this status. Returns the job's, as it may have failed before. */
  end(status: number, message?: string): number;
}

/**
 * Makes a job's processes take signals as one process would. If any PE handles a signal, those that do not are spared
 * it, since their death would end the others. A signal that asks the job to end starts the grace period at once. Any
 * other leaves the choice to the program, and starts it only if a PE then exits.
 */
export class SignalRelay {
  /** The first status other than 0 with which a PE has exited as it was asked to. */
  status = 0;
  /** The signal that started the grace period. */
  #signal: Signal | undefined;
  /** The latest signal that was handled and set no time limit, such as a scheduler's SIGUSR1. */
  #warning: Signal | undefined;
  /** The PEs that handle `#signal` or `#warning`, and have not yet begun to exit. */
  #saving = new Set<PeProcess>();
  /** The PEs that have begun to exit, and are held there until `#saving` is empty. */
  readonly #waiting = new Set<PeProcess>();
  #ctrlC: "none" | "arriving" | "passed on" = "none";

  constructor(
    private readonly pes: ReadonlySet<PeProcess>,
    private readonly gracePeriodMs: number,
    private readonly events: SignalEvents,
  ) {}

  get stopping(): boolean {
    return this.#signal !== undefined;
  }

  /** Whether a handler has had a signal, and so may be about to exit. */
  get handled(): boolean {
    return this.stopping || this.#warning !== undefined;
  }

  /** Ctrl-C ends `tee` too, and a hang-up ends the terminal. The PEs must still get to save. */
  get mayHaveEndedReader(): boolean {
    return this.stopping || FROM_TERMINAL.includes(this.#warning as Signal);
  }

  listen(): void {
    // A program that became the launcher inside `init` has left handlers that are meant for its PEs.
    for (const name of SIGNALS) process.removeAllListeners(name).on(name, () => this.#receive(name));
    process.removeAllListeners("SIGCONT").on("SIGCONT", () => this.#signalAll("SIGCONT"));
  }

  /** A PE is exiting before the job has finished. If a signal explains that, it stays until its peers have saved. */
  holdExit(pe: PeProcess, status: number): void {
    const warning = this.#warning;
    if (!this.#signal && warning && explains(warning, status)) {
      const running = [...this.#saving].filter((other) => this.pes.has(other));
      this.#startGracePeriod(warning, running, `a PE had exited at ${warning}`);
    }
    if (!this.excuse(pe, status, true)) pe.disconnect();
  }

  /**
   * Whether a PE that exits with `status` does as a signal has asked, which is no failure. `needed` means that the
   * other PEs may need it, so those with no handler are ended once the last one with a handler is done.
   */
  excuse(pe: PeProcess, status: number, needed: boolean): boolean {
    if (!this.#signal || !explains(this.#signal, status)) return false;
    this.status ||= status;
    this.#saving.delete(pe);
    if (needed) this.#waiting.add(pe);
    if (this.#saving.size > 0 || this.#waiting.size === 0) return true;
    for (const other of this.pes) {
      if (this.#waiting.has(other)) other.disconnect();
      else if (other !== pe) other.stop(this.#signal);
    }
    return true;
  }

  #receive(name: Signal): void {
    // An ignored signal must not reach the PEs' children, which Bun starts with no signal ignored.
    if (IGNORED_SIGNALS.includes(name)) for (const pe of this.#handlersOf(name)) pe.signal(name, "process");
    else if (name === "SIGTSTP") this.#suspend();
    else if (name === "SIGINT") this.#interrupt();
    else this.#deliver(name, this.#prepare(name));
  }

  #suspend(): void {
    this.#signalAll("SIGSTOP");
    process.kill(process.pid, "SIGSTOP");
  }

  #interrupt(): void {
    if (this.#ctrlC === "passed on") this.#end("SIGINT", "SIGKILL");
    if (this.#ctrlC !== "none") return;
    this.#ctrlC = "arriving";
    // The grace period starts before the delivery, as the same Ctrl-C may end the reader of the job's output.
    const recipients = this.#prepare("SIGINT");
    setTimeout(() => {
      this.#ctrlC = "passed on";
      this.#deliver("SIGINT", recipients);
    }, SAME_CTRL_C_MS);
  }

  /** Starts the grace period or ends the job, if the signal asks for that. Returns the PEs that must still get it. */
  #prepare(name: Signal): PeProcess[] {
    const handlers = this.#handlersOf(name);
    // A repeat must not end the saving of a program that listened with `once`.
    if (name === this.#signal || HARMLESS_SIGNALS.includes(name)) return handlers;
    if (handlers.length === 0) {
      this.#end(name, name, SELF_EVIDENT.includes(name) ? undefined : `${name} ended the job, as no PE handles it`);
    } else if (this.#signal) return handlers;
    else if (ENDING.includes(name)) this.#startGracePeriod(name, handlers);
    else [this.#warning, this.#saving] = [name, new Set(handlers)];
    return handlers;
  }

  #startGracePeriod(name: Signal, handlers: PeProcess[], since: string = name): void {
    this.#signal = name;
    this.#saving = new Set(handlers);
    this.events.stopping(name);
    if (this.gracePeriodMs > MAX_TIMER_MS) return;
    const time = formatSeconds(this.gracePeriodMs);
    const message = `the job was still running ${time} after ${since}, and was killed. --grace-period sets that time.`;
    setTimeout(() => this.#end(name, "SIGKILL", this.pes.size > 0 ? message : undefined), this.gracePeriodMs);
  }

  async #end(cause: Signal, means: NodeJS.Signals, message?: string): Promise<void> {
    const status = this.events.end(signalStatus(cause), message);
    await Promise.all([...this.pes].map((pe) => pe.stop(means)));
    // Output that nobody reads must not keep the launcher alive.
    setTimeout(() => process.exit(status), CLEAN_UP_MS);
  }

  #handlersOf(name: Signal): PeProcess[] {
    return [...this.pes].filter((pe) => pe.handles(name));
  }

  #deliver(name: Signal, pes: readonly PeProcess[]): void {
    for (const pe of pes) pe.signal(name, FROM_TERMINAL.includes(name) ? "group" : "process");
  }

  #signalAll(name: NodeJS.Signals): void {
    for (const pe of this.pes) pe.signal(name);
  }
}
