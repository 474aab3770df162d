import type { TraceArgs, TraceWriter } from "../base/trace-writer.ts";

/** Spans that overlap go to further tracks of the same name, and past this many become instants. */
const MOST_TRACKS = 16;

/** Exists only under the `trace` or `stats` setting, so that each use costs one test when they are off. */
export class Tracer {
  waitedMs = 0;
  /** Bytes that one-sided calls moved to and from other PEs without a frame. */
  oneSidedBytes = 0;
  readonly #writer: TraceWriter | undefined;
  /** For each kind of track, when the last span on each of its tracks ended. */
  readonly #ends = new Map<string, number[]>();
  #waitingSince: number | undefined;

  constructor(writer: TraceWriter | undefined) {
    this.#writer = writer;
  }

  /** Records a span from `start` until now. */
  span(track: "messages" | "transfers" | "collectives" | "waits", name: string, start: number, args?: TraceArgs): void {
    const writer = this.#writer;
    if (!writer) return;
    const ends = this.#ends.get(track) ?? [];
    this.#ends.set(track, ends);
    const free = ends.findIndex((end) => end <= start);
    const index = free < 0 ? ends.length : free;
    const now = performance.now();
    if (index >= MOST_TRACKS) {
      writer.instant(writer.track(track), name, now, { ...args, duration_ms: now - start });
    } else {
      ends[index] = now;
      writer.complete(writer.track(index === 0 ? track : `${track} ${index + 1}`), name, start, now, args);
    }
  }

  instant(track: "messages", name: string, args?: TraceArgs): void {
    this.#writer?.instant(this.#writer.track(track), name, undefined, args);
  }

  beginWait(): void {
    this.#waitingSince ??= performance.now();
  }

  endWait(): void {
    const since = this.#waitingSince;
    if (since === undefined) return;
    this.#waitingSince = undefined;
    this.waitedMs += performance.now() - since;
    this.span("waits", "wait", since);
  }

  close(): void {
    this.endWait();
    this.#writer?.close();
  }
}
