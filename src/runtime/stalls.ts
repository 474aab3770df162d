// The one stall timer. It samples the waits, so that starting one costs no clock read and no timer of its own.
import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { formatSeconds } from "../base/format.ts";

export interface StallLimits {
  readonly stallWarningMs: number;
  readonly timeoutMs: number;
}

/** What a call is waiting for. */
export interface Stall {
  /** One or more lines: `barrier #3 on team "world" waits for PEs 2-3`. */
  readonly text: string;
  /** The world PEs that it waits for. */
  readonly pes: readonly number[];
}

/** A pending call, which gets the standard warning and the standard time-out. */
export interface Wait {
  /** When it was first seen waiting. Clear this to say that it is getting further. */
  since?: number;
  warned?: boolean;
  describe(): Stall | Promise<Stall>;
  /** May be called after the wait has ended. */
  fail(error: DistributedError): void;
}

/** A wait that makes its own reports. Neither report is asked for while the promise of an earlier one is pending. */
export interface Watch {
  /** By default, those of the timer. */
  readonly limits?: StallLimits;
  /** Whether to warn again after each further `stallWarningMs`. */
  readonly repeats?: boolean;
  /** When the wait began, or undefined while nothing waits. By default, when it was first watched. */
  since?(): number | undefined;
  warn(waitedMs: number): unknown;
  /** Called at every sample past the limit, until the watch is stopped. */
  timeOut?(): unknown;
}

interface WatchState {
  readonly began: number;
  warnedAt: number;
  reporting: boolean;
}

/** The progress engine's scheduler, once there is a world. */
interface Progress {
  kick(): void;
  nextPass(): Promise<void>;
}

/** A million calls may stall together. */
const MOST_WARNINGS_PER_SAMPLE = 4;

/** A report comes at most a quarter of its limit late, and at most a second. */
function intervalFor({ stallWarningMs, timeoutMs }: StallLimits): number {
  return Math.max(Math.min(stallWarningMs / 4, timeoutMs / 4, 1000), 1);
}

export class StallTimer {
  readonly #pe: number;
  readonly #limits: StallLimits;
  readonly #progress: Progress | undefined;
  readonly #sources: (() => Iterable<Wait>)[] = [];
  readonly #watches = new Map<Watch, WatchState>();
  #intervalMs: number;
  #timer: Timer;
  #closed = false;

  constructor(pe: number, limits: StallLimits, progress?: Progress) {
    this.#pe = pe;
    this.#limits = limits;
    this.#progress = progress;
    this.#intervalMs = intervalFor(limits);
    this.#timer = setInterval(this.#sample, this.#intervalMs).unref();
  }

  addSource(source: () => Iterable<Wait>): void {
    this.#sources.push(source);
  }

  /** Returns the function that stops the watch. */
  watch(watch: Watch): () => void {
    this.#watches.set(watch, { began: performance.now(), warnedAt: -Infinity, reporting: false });
    const intervalMs = intervalFor(watch.limits ?? this.#limits);
    if (intervalMs < this.#intervalMs) this.#sampleEvery(intervalMs);
    return () => void this.#watches.delete(watch);
  }

  /** Whether the timer holds the event loop, which nothing else does while a sleeping PE waits for its peers. */
  keepAlive(wanted: boolean): void {
    if (wanted) this.#timer.ref();
    else this.#timer.unref();
  }

  close(): void {
    clearInterval(this.#timer);
    this.#watches.clear();
    this.#closed = true;
  }

  /** Samples a wait that blocks JavaScript, during which no timer can run. */
  checkBlocked(wait: Wait): void {
    const now = performance.now();
    if (this.#isOverdue(wait, now)) this.#report(wait, now, new Set());
  }

  warn(waitedMs: number, text: string): void {
    fs().writeSync(2, `phyllo: PE ${this.#pe} has stalled for ${formatSeconds(waitedMs)}: ${text}\n`);
  }

  #sampleEvery(intervalMs: number): void {
    if (intervalMs === this.#intervalMs || this.#closed) return;
    const keepsAlive = this.#timer.hasRef();
    clearInterval(this.#timer);
    this.#intervalMs = intervalMs;
    this.#timer = setInterval(this.#sample, intervalMs);
    this.keepAlive(keepsAlive);
  }

  readonly #sample = async (): Promise<void> => {
    // The interval grows again here, and not as a watch stops, so that a series of short watches shares one timer.
    const limits = [this.#limits, ...this.#watches.keys().map((watch) => watch.limits ?? this.#limits)];
    this.#sampleEvery(Math.min(...limits.map(intervalFor)));
    if (this.#dueReports().length === 0) return;
    // If this PE was the busy one, what it waits for may have come long ago.
    await this.#progress?.nextPass();
    for (const report of this.#dueReports()) report();
  };

  #dueReports(): (() => void)[] {
    const now = performance.now();
    const reports: (() => void)[] = [];
    const warnings = new Set<string>();
    for (const source of this.#sources) {
      for (const wait of source())
        if (this.#isOverdue(wait, now)) reports.push(() => this.#report(wait, now, warnings));
    }
    for (const [watch, state] of this.#watches) {
      const since = watch.since ? watch.since() : state.began;
      if (since === undefined || state.reporting) continue;
      const { stallWarningMs, timeoutMs } = watch.limits ?? this.#limits;
      const timedOut = now - since >= timeoutMs;
      const warns =
        (watch.repeats || state.warnedAt < since) && now - Math.max(since, state.warnedAt) >= stallWarningMs;
      if (!timedOut && !warns) continue;
      reports.push(async () => {
        if (!this.#watches.has(watch)) return;
        state.warnedAt = now;
        state.reporting = true;
        await (timedOut ? watch.timeOut?.() : watch.warn(now - since));
        state.reporting = false;
      });
    }
    return reports;
  }

  #isOverdue(wait: Wait, now: number): boolean {
    const { stallWarningMs, timeoutMs } = this.#limits;
    wait.since ??= now;
    return now - wait.since >= (wait.warned ? timeoutMs : Math.min(stallWarningMs, timeoutMs));
  }

  #report(wait: Wait, now: number, warnings: Set<string>): void {
    const { timeoutMs } = this.#limits;
    const waited = now - (wait.since ?? now);
    if (waited >= timeoutMs) {
      // No later sample reports it again while its description is pending.
      wait.since = Infinity;
      withStall(wait, ({ text, pes }) => {
        // A barrier, or the end of the program, may have been waiting for nothing but this call.
        this.#progress?.kick();
        const message = `timed out after ${formatSeconds(timeoutMs)} (timeoutMs): ${text}`;
        wait.fail(new DistributedError("communication", message, { pes }));
      });
    } else {
      wait.warned = true;
      withStall(wait, ({ text }) => {
        if (warnings.size >= MOST_WARNINGS_PER_SAMPLE || warnings.has(text)) return;
        warnings.add(text);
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
