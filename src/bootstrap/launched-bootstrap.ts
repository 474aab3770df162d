import { formatPes, formatSeconds } from "../base/format.ts";
import { MAX_TIMER_MS } from "../base/timers.ts";
import type { Bootstrap, MeetingLimits, Occasion } from "./bootstrap.ts";
import { complain, failureStatus, watchExit } from "./exit.ts";

/** A process can connect to its launcher only once, so this lasts until exit and serves one world after another. */
export abstract class LaunchedBootstrap implements Bootstrap {
  abstract readonly pe: number;
  abstract readonly size: number;
  /** Launchers themselves would let a PE wait for ever. */
  #limits: MeetingLimits = { stallWarningMs: Infinity, startTimeoutMs: undefined };
  #finished = false;
  #failed = false;

  protected abstract exchange(card: Uint8Array): Promise<Uint8Array[]>;
  protected abstract meet(): Promise<unknown>;
  /** Tells the launcher that this exit is a clean one. It runs at exit, and so must not await. */
  protected abstract finalize(): void;
  /** Has the launcher end the job. `cause` completes "PE 3 ...". It must not await either. */
  protected abstract report(cause: string, exitCode: number): void;

  /** The PEs that have not come to this meeting, if the launcher can tell. */
  protected async absentees(): Promise<number[] | undefined> {
    return undefined;
  }

  protected get finished(): boolean {
    return this.#finished;
  }

  setLimits(limits: MeetingLimits): void {
    this.#limits = limits;
  }

  allgather(card: Uint8Array): Promise<Uint8Array[]> {
    return this.#watch("init", this.exchange(card));
  }

  async barrier(occasion: Occasion): Promise<void> {
    await this.#watch(occasion, this.meet());
  }

  async #watch<T>(occasion: Occasion, meeting: Promise<T>): Promise<T> {
    this.#finished = false;
    const after = (ms: number, report: (time: string, wait: string) => void): Timer | undefined => {
      const check = async (): Promise<void> => {
        const pes = await this.absentees();
        if (pes?.length === 0) return;
        report(formatSeconds(ms), `${occasion} waits for ${pes ? formatPes(pes) : "the other PEs"}`);
      };
      return ms <= MAX_TIMER_MS ? setTimeout(check, ms) : undefined;
    };
    const { stallWarningMs, startTimeoutMs = Infinity } = this.#limits;
    const timers = [
      after(stallWarningMs, (time, wait) => complain(`PE ${this.pe} has stalled for ${time}: ${wait}`)),
      // A meeting cannot be left, so the job ends.
      after(startTimeoutMs, (time, wait) => this.abort(`timed out after ${time} (timeoutMs): ${wait}`, 1)),
    ];
    return meeting.finally(() => timers.forEach(clearTimeout));
  }

  async close(): Promise<void> {
    this.#finished = true;
  }

  abort(reason: string, exitCode: number): never {
    this.#finished = false;
    this.#fail(`aborted the job: ${reason}`, failureStatus(exitCode));
    process.exit(failureStatus(exitCode));
  }

  /** Call it once connected. */
  protected reportExit(): void {
    watchExit((cause, exitCode) => (this.#finished ? this.finalize() : this.#fail(cause, exitCode)));
  }

  #fail(cause: string, exitCode: number): void {
    if (this.#failed) return;
    this.#failed = true;
    this.report(cause, exitCode);
  }
}
