import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { formatSeconds } from "../base/format.ts";
import type { Runtime } from "./runtime.ts";

/** What a call is waiting for. */
export interface Stall {
  /** One or more lines: `barrier #3 on team "world" waits for PEs 2-3`. */
  readonly text: string;
  /** The world PEs that it waits for. */
  readonly pes: readonly number[];
}

export interface Wait {
  /** When it was first seen waiting. Clear this to say that it is getting further. */
  since?: number;
  warned?: boolean;
  describe(): Stall | Promise<Stall>;
  /** May be called after the wait has ended. */
  fail(error: DistributedError): void;
}

/** A million calls may stall together. */
const MOST_REPORTS_AT_ONCE = 4;

/** Finds waits that last too long. It samples them on a timer, so that starting one costs no clock read. */
export class Stalls {
  readonly #runtime: Runtime;
  readonly #sources: (() => Iterable<Wait>)[] = [];
  readonly #timer: Timer;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    const { settings } = runtime;
    const interval = Math.min(settings.stallWarningMs / 4, settings.timeoutMs / 4, 1000);
    this.#timer = setInterval(() => this.#sample(), Math.max(interval, 1)).unref();
  }

  addSource(source: () => Iterable<Wait>): void {
    this.#sources.push(source);
  }

  /** Nothing else holds the event loop while a sleeping PE waits for its peers. */
  keepAlive(wanted: boolean): void {
    if (wanted) this.#timer.ref();
    else this.#timer.unref();
  }

  close(): void {
    clearInterval(this.#timer);
  }

  /** For a wait during which no timer can run. */
  checkBlocked(wait: Wait): void {
    const now = performance.now();
    if (this.#isOverdue(wait, now)) this.#report(wait, now, new Set());
  }

  warn(waitedMs: number, text: string): void {
    fs().writeSync(2, `phyllo: PE ${this.#runtime.pe} has stalled for ${formatSeconds(waitedMs)}: ${text}\n`);
  }

  async #sample(): Promise<void> {
    if (this.#overdue().length === 0) return;
    // If this PE was the busy one, what it waits for may have come long ago.
    await this.#runtime.progress.nextPass();
    const reported = new Set<string>();
    for (const wait of this.#overdue()) this.#report(wait, performance.now(), reported);
  }

  #overdue(): Wait[] {
    const now = performance.now();
    const overdue: Wait[] = [];
    for (const source of this.#sources) for (const wait of source()) if (this.#isOverdue(wait, now)) overdue.push(wait);
    return overdue;
  }

  #isOverdue(wait: Wait, now: number): boolean {
    const { stallWarningMs, timeoutMs } = this.#runtime.settings;
    wait.since ??= now;
    return now - wait.since >= (wait.warned ? timeoutMs : Math.min(stallWarningMs, timeoutMs));
  }

  #report(wait: Wait, now: number, reported: Set<string>): void {
    const { progress, settings } = this.#runtime;
    const waited = now - (wait.since ?? now);
    if (waited >= settings.timeoutMs) {
      wait.since = Infinity;
      withStall(wait, ({ text, pes }) => {
        // A barrier, or the end of the program, may have been waiting for nothing else.
        progress.kick();
        const message = `timed out after ${formatSeconds(settings.timeoutMs)} (timeoutMs): ${text}`;
        wait.fail(new DistributedError("communication", message, { pes }));
      });
    } else {
      wait.warned = true;
      withStall(wait, ({ text }) => {
        if (reported.size >= MOST_REPORTS_AT_ONCE || reported.has(text)) return;
        reported.add(text);
        this.warn(waited, text);
      });
    }
  }
}

function withStall(wait: Wait, use: (stall: Stall) => void): void {
  const stall = wait.describe();
  // A description fails only when the world has, and that ends the wait too.
  if (stall instanceof Promise) stall.then(use, () => {});
  else use(stall);
}
