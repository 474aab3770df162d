import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import { Queue } from "../base/queue.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Wait } from "../runtime/stalls.ts";
import type { Arrivals, Channel, Marker, Ticket } from "./channel.ts";
import type { Handlers } from "./handlers.ts";
import { HeldRun, type Payload } from "./held-run.ts";
import { NO_CALL } from "./wire.ts";

/** Above one message of the largest size. */
const MOST_HELD_BYTES = 1.5 * 2 ** 30;

/** The held messages of one channel. */
interface Line {
  readonly runs: Queue<HeldRun>;
  /** By world PE: the latest of its runs. */
  readonly latest: Map<number, HeldRun>;
  readonly wait: Wait;
  last: HeldRun | undefined;
}

/**
 * Messages that cannot start yet: their handler is not defined, this PE has not passed their barrier, or the throttle
 * holds them back.
 */
export class Holding {
  /** Whether some may be able to start now. */
  due = false;
  count = 0;
  readonly #runtime: Runtime;
  readonly #handlers: Handlers;
  readonly #lines = new Map<Channel, Line>();
  #bytes = 0;

  constructor(runtime: Runtime, handlers: Handlers) {
    this.#runtime = runtime;
    this.#handlers = handlers;
    runtime.stalls.addSource(() => [...this.#lines].filter(([{ handler }]) => !handler).map(([, { wait }]) => wait));
  }

  *tickets(): Iterable<Ticket> {
    for (const { runs } of this.#lines.values()) yield* runs;
  }

  /** Makes a flush wait for what its sender has held here on a team. A channel's runs start in order. */
  delay(flush: Marker, team: number): void {
    for (const [channel, { latest }] of this.#lines) {
      const run = channel.team.id === team ? latest.get(flush.source) : undefined;
      run?.flushes.push(flush);
      if (run) flush.left++;
    }
  }

  holds(channel: Channel): boolean {
    return this.#lines.has(channel);
  }

  /** Copies the payload. */
  hold(from: Arrivals, call: number, payload: Payload): void {
    const { channel } = from;
    const line = this.#lines.get(channel) ?? this.#open(from);
    if (line.last?.accepts(from, call, payload)) this.#bytes -= line.last.bytes;
    else {
      line.last = new HeldRun(from, call);
      line.runs.push(line.last);
      line.latest.set(from.source, line.last);
    }
    line.last.push(payload);
    this.#bytes += line.last.bytes;
    this.count++;
    if (channel.team.inBarrier) this.due = true;
    if (this.#bytes > MOST_HELD_BYTES / 2) this.#relieve(from);
  }

  /** Lets all that a channel holds now start, whatever the throttle says. */
  hurry(channel: Channel): void {
    for (const run of this.#lines.get(channel)?.runs ?? []) run.urgent = true;
    this.reconsider();
  }

  /** Call when a handler is defined, when a barrier is entered or passed, and when the throttle has room. */
  reconsider(): void {
    if (this.#lines.size === 0) return;
    this.due = true;
    this.#runtime.progress.kick();
  }

  /** Starts at most `count` of them. */
  release(count: number): void {
    let left = count;
    // First, as a handler that starts here may define the handler of a channel that the loop has passed.
    this.due = false;
    for (const [channel, line] of this.#lines) {
      for (let run = line.runs.first; run && this.#mayStart(run); run = line.runs.first) {
        if (left-- === 0) {
          this.due = true;
          return;
        }
        this.#startNext(line, run);
      }
      if (line.runs.first) continue;
      this.#lines.delete(channel);
      this.#handlers.throttle.forget(channel);
      channel.ready = channel.handler !== undefined;
    }
  }

  #open({ channel, source }: Arrivals): Line {
    const line = {
      runs: new Queue<HeldRun>(),
      latest: new Map(),
      wait: this.#waitForHandler(channel, source),
      last: undefined,
    };
    channel.ready = false;
    this.#lines.set(channel, line);
    // So that the throttle learns of it, if that is the cause.
    this.due = true;
    return line;
  }

  /** Holding back is no use against a sender that never waits. */
  #relieve({ channel, source }: Arrivals): void {
    if (this.#bytes > MOST_HELD_BYTES) {
      const text = `over ${formatBytes(MOST_HELD_BYTES)} of messages wait to start on PE ${this.#runtime.pe}, the latest for ${channel.label}. Await team.flush() when send returns false.`;
      throw new DistributedError("runtime", text, { pes: [source] });
    }
    if (!this.#lines.get(channel)?.runs.first?.urgent) this.hurry(channel);
  }

  #mayStart({ from, call, urgent }: HeldRun): boolean {
    const { channel } = from;
    if (!from.isPastBarriers()) return false;
    if (!channel.handler) return channel.team.inBarrier || channel.team.ended !== undefined;
    const { throttle } = this.#handlers;
    if (call !== NO_CALL || urgent || throttle.admits(channel)) return true;
    throttle.holdsBack(channel);
    return false;
  }

  #startNext(line: Line, run: HeldRun): void {
    const { from, call, markers } = run;
    const payload = run.shift();
    this.count--;
    if (run.empty) {
      line.runs.shift();
      this.#bytes -= run.bytes;
      if (line.last === run) line.last = undefined;
      if (line.latest.get(from.source) === run) line.latest.delete(from.source);
    }
    let running: Ticket | undefined;
    if (from.channel.handler) running = this.#handlers.start(from, call, payload, 0, payload.length);
    else this.#refuse(from, call, payload);
    if (running && markers) {
      running.markers = markers.slice();
      for (const marker of markers) marker.left++;
    }
    if (run.empty) for (const marker of [...(markers ?? []), ...run.flushes]) this.#handlers.pass(marker);
  }

  /** A call is rejected. A send has only the barrier to reject. */
  #refuse(from: Arrivals, call: number, payload: number[] | Uint8Array): void {
    if (!Array.isArray(payload)) this.#handlers.discard(from, payload);
    const { team, label } = from.channel;
    const text = `PE ${this.#runtime.pe} reached a barrier without defining ${label}, for which PE ${from.source} sent it a message`;
    const fault = () => new DistributedError("parallelism", text, { pes: [this.#runtime.pe] });
    if (call !== NO_CALL) return void this.#handlers.fail(from, call, fault());
    team.fault ??= fault();
    team.done++;
  }

  #waitForHandler(channel: Channel, source: number): Wait {
    const { pe } = this.#runtime;
    return {
      describe: () => ({
        text: `a message from PE ${source} waits for PE ${pe} to define ${channel.label}`,
        pes: [pe],
      }),
      fail: (error) => channel.handler || this.#runtime.fatal("a message could not start", error),
    };
  }
}
