import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import type { Settings } from "../base/settings.ts";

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
  readonly #pe: number;
  readonly #settings: Settings;
  readonly #sources: (() => Iterable<Wait>)[] = [];
  readonly #timer: Timer;

  constructor(pe: number, settings: Settings) {
    this.#pe = pe;
    this.#settings = settings;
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
    this.#check(wait, performance.now(), new Set());
  }

  #sample(): void {
    const now = performance.now();
    const reported = new Set<string>();
    for (const source of this.#sources) for (const wait of source()) this.#check(wait, now, reported);
  }

  #check(wait: Wait, now: number, reported: Set<string>): void {
    const { stallWarningMs, timeoutMs } = this.#settings;
    wait.since ??= now;
    const waited = now - wait.since;
    if (waited >= timeoutMs) {
      wait.since = Infinity;
      withStall(wait, ({ text, pes }) => {
        const message = `timed out after ${seconds(timeoutMs)} (timeoutMs): ${text}`;
        wait.fail(new DistributedError("communication", message, { pes }));
      });
    } else if (waited >= stallWarningMs && !wait.warned) {
      wait.warned = true;
      withStall(wait, ({ text }) => {
        if (reported.size >= MOST_REPORTS_AT_ONCE || reported.has(text)) return;
        reported.add(text);
        fs().writeSync(2, `phyllo: PE ${this.#pe} has stalled for ${seconds(waited)}: ${text}\n`);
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

function seconds(milliseconds: number): string {
  return `${Number((milliseconds / 1000).toFixed(milliseconds < 10_000 ? 2 : 0))} s`;
}
