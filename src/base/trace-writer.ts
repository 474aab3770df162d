// Chrome's trace format in its array form, whose closing bracket is optional: a file cut short still opens.
import { fs } from "./builtins.ts";
import { DistributedError } from "./errors.ts";

const FLUSH_CHARACTERS = 64 * 1024;
const FLUSH_DELAY_MS = 100;
const HEADER_BYTES = 128;

/** Details that a viewer shows beside an event. */
export type TraceArgs = Readonly<Record<string, string | number | boolean>>;

function withFile<T>(path: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    const message = `could not write the trace ${path}: ${(cause as Error).message}`;
    throw new DistributedError("configuration", message, { cause });
  }
}

/** Starts an empty trace in place of any old one. One process does this before any opens a `TraceWriter` on it. */
export function createTrace(path: string): void {
  const header = { name: "trace_start", ph: "M", pid: 0, tid: 0, args: { unix_ms: Date.now() } };
  withFile(path, () => fs().writeFileSync(path, `[${JSON.stringify(header)}`));
}

/** Makes the file strict JSON. One process does this after every writer has closed. */
export function finishTrace(path: string): void {
  withFile(path, () => fs().appendFileSync(path, "\n]\n"));
}

function readStartTime(descriptor: number): number {
  const header = Buffer.alloc(HEADER_BYTES);
  fs().readSync(descriptor, header, 0, HEADER_BYTES, 0);
  const match = /"unix_ms":(\d+)/.exec(header.toString());
  if (!match) throw new Error("it does not begin with a trace header");
  return Number(match[1]);
}

function quote(text: string): string {
  return JSON.stringify(text.toWellFormed());
}

/**
 * One process's events. Several processes of a host may write to one file, since each appends only whole events.
 * Times are values of `performance.now()`; the file counts them from its own start, which all its writers share.
 */
export class TraceWriter {
  /** How many complete, instant and counter events it has taken. */
  events = 0;
  readonly #path: string;
  readonly #pid: number;
  readonly #offsetMs: number;
  readonly #tracks = new Map<string, number>();
  #descriptor: number | undefined;
  #text = "";
  #timer: Timer | undefined;
  #flushedAt = performance.now();

  /** `name` labels this process's group of tracks, and `order` places it among the others. */
  constructor(path: string, name: string, order = 0) {
    this.#path = path;
    this.#pid = process.pid;
    const descriptor = withFile(path, () => fs().openSync(path, fs().constants.O_RDWR | fs().constants.O_APPEND));
    this.#descriptor = descriptor;
    this.#offsetMs = performance.timeOrigin - withFile(path, () => readStartTime(descriptor));
    this.#describe("process_name", 0, `"name":${quote(name)}`);
    this.#describe("process_sort_index", 0, `"sort_index":${order}`);
    this.flush();
    process.on("exit", this.close);
  }

  /** The id of the track with this name, made on first use. Spans on one track must nest or follow each other. */
  track(name: string): number {
    let id = this.#tracks.get(name);
    if (id === undefined) {
      id = this.#tracks.size + 1;
      this.#tracks.set(name, id);
      this.#describe("thread_name", id, `"name":${quote(name)}`);
    }
    return id;
  }

  /** A span of time. */
  complete(track: number, name: string, start: number, end: number, args?: TraceArgs): void {
    // Both ends are rounded alike, so that spans which touch never overlap.
    const duration = (this.#nanoseconds(end) - this.#nanoseconds(start)) / 1000;
    this.#event(`"ph":"X","dur":${duration}`, track, name, start, args);
  }

  /** A moment. */
  instant(track: number, name: string, time = performance.now(), args?: TraceArgs): void {
    this.#event('"ph":"i","s":"t"', track, name, time, args);
  }

  /** A sample of some quantities, each drawn as a graph. */
  counter(name: string, values: Readonly<Record<string, number>>, time = performance.now()): void {
    this.#event('"ph":"C"', 0, name, time, values);
  }

  /** Happens by itself within about 100 ms of an event, and at exit. */
  readonly flush = (): void => {
    const [descriptor, text] = [this.#descriptor, this.#text];
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#text = "";
    this.#flushedAt = performance.now();
    if (descriptor !== undefined && text) withFile(this.#path, () => fs().writeFileSync(descriptor, text));
  };

  /** Later events are dropped. */
  readonly close = (): void => {
    if (this.#descriptor === undefined) return;
    process.off("exit", this.close);
    this.flush();
    fs().closeSync(this.#descriptor);
    this.#descriptor = undefined;
  };

  #nanoseconds(time: number): number {
    return Math.round((time + this.#offsetMs) * 1e6);
  }

  #describe(what: string, track: number, args: string): void {
    this.#text += `,\n{"name":"${what}","ph":"M","pid":${this.#pid},"tid":${track},"args":{${args}}}`;
  }

  #event(phase: string, track: number, name: string, time: number, args: TraceArgs | undefined): void {
    if (this.#descriptor === undefined) return;
    this.events++;
    const place = `"pid":${this.#pid},"tid":${track},"ts":${this.#nanoseconds(time) / 1000}`;
    this.#text += `,\n{"name":${quote(name)},${phase},${place}${args ? `,"args":${JSON.stringify(args)}` : ""}}`;
    // A busy program may never let the timer run.
    if (this.#text.length >= FLUSH_CHARACTERS || time - this.#flushedAt >= FLUSH_DELAY_MS) this.flush();
    else this.#timer ??= setTimeout(this.flush, FLUSH_DELAY_MS).unref();
  }
}
