// Messages that have arrived but cannot start yet, much as in MPI's queue of unexpected messages: their handler is not
// defined, this PE has not passed a barrier that their sender has, or the throttle holds them back.
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import { Queue } from "../base/queue.ts";
import { type Borrowed, deserialize } from "../codec/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Wait } from "../runtime/stalls.ts";
import { releaseBorrowed } from "./calls.ts";
import { DeferredRun, type Payload } from "./deferred-run.ts";
import type { Invoker } from "./invoker.ts";
import type { Binding, LocalHandler } from "./local-handler.ts";
import type { Markers } from "./markers.ts";
import type { Throttle } from "./throttle.ts";
import { NO_CALL } from "./wire.ts";

/** More than one message of the largest size. */
const MAX_BYTES = 1.5 * 2 ** 30;

/** One handler's deferred messages, which start in the order of their arrival. */
interface HandlerQueue {
  readonly runs: Queue<DeferredRun>;
  /** The run that the next message may join. */
  open?: DeferredRun | undefined;
  /** Reports a stall while the handler is not defined. */
  readonly definition: Wait;
}

export class DeferredQueue {
  /** Whether some messages may be able to start now. */
  due = false;
  count = 0;
  readonly #runtime: Runtime;
  readonly #invoker: Invoker;
  readonly #throttle: Throttle;
  readonly #markers: Markers;
  readonly #queues = new Map<LocalHandler, HandlerQueue>();
  #bytes = 0;

  constructor(runtime: Runtime, invoker: Invoker, throttle: Throttle, markers: Markers) {
    this.#runtime = runtime;
    this.#invoker = invoker;
    this.#throttle = throttle;
    this.#markers = markers;
    runtime.stalls.addSource(() => [...this.#queues].flatMap(([{ run }, { definition }]) => (run ? [] : definition)));
  }

  has(handler: LocalHandler): boolean {
    return this.#queues.has(handler);
  }

  /** Call at a marker. It waits for whole runs and must cover only earlier messages, so later ones begin new runs. */
  closeRuns(): void {
    for (const queue of this.#queues.values()) queue.open = undefined;
  }

  /** Copies the payload. */
  add(from: Binding, call: number, payload: Payload): void {
    const { handler, source } = from;
    const queue = this.#queues.get(handler) ?? this.#addQueue(from);
    if (queue.open?.accepts(from, call, payload)) this.#bytes -= queue.open.bytes;
    else {
      queue.open = new DeferredRun(from, call, this.#markers.unstarted(from), this.#markers.unsettled(from));
      queue.runs.push(queue.open);
    }
    queue.open.push(payload);
    this.#bytes += queue.open.bytes;
    this.count++;
    if (handler.team.inBarrier) this.due = true;
    if (this.#bytes > MAX_BYTES) {
      const text = `over ${formatBytes(MAX_BYTES)} of messages wait to start on PE ${this.#runtime.pe}, the latest for ${handler.label}. Await team.flush() when send returns false.`;
      throw new DistributedError("runtime", text, { pes: [source] });
    }
    // So much piles up only if a sender never waits, and against that the throttle is no use.
    if (this.#bytes > MAX_BYTES / 2 && !queue.runs.first?.forced) this.reconsider(handler);
  }

  /**
   * Call when a handler is defined, when a barrier is entered or passed, and when the throttle has room. The messages
   * that `forced` has now will start whatever the throttle says.
   */
  reconsider(forced?: LocalHandler): void {
    if (this.#queues.size === 0) return;
    if (forced) for (const run of this.#queues.get(forced)?.runs ?? []) run.forced = true;
    this.due = true;
    this.#runtime.progress.kick();
  }

  /** Starts at most `count` of the messages that are able to. */
  start(count: number): void {
    let left = count;
    // Cleared first, since a handler that starts here may define one that the loop has passed, and so set it again.
    this.due = false;
    for (const [handler, queue] of this.#queues) {
      for (let run = queue.runs.first; run && this.#mayStart(run); run = queue.runs.first) {
        if (left-- === 0) {
          this.due = true;
          return;
        }
        this.#startNext(queue, run);
      }
      if (queue.runs.first) continue;
      this.#queues.delete(handler);
      this.#throttle.forget(handler);
      handler.ready = handler.run !== undefined;
    }
  }

  #addQueue({ handler, source }: Binding): HandlerQueue {
    const { pe } = this.#runtime;
    const text = `a message from PE ${source} waits for PE ${pe} to define ${handler.label}`;
    const definition: Wait = {
      describe: () => ({ text, pes: [pe] }),
      fail: (error) => handler.run || this.#runtime.fatal("a message could not start", error),
    };
    const queue = { runs: new Queue<DeferredRun>(), definition };
    handler.ready = false;
    this.#queues.set(handler, queue);
    // If the throttle is the cause, it learns of the queue from `#mayStart`.
    this.due = true;
    return queue;
  }

  /** A message without a handler "starts" at a barrier, by being refused. */
  #mayStart({ from, call, forced }: DeferredRun): boolean {
    const { handler } = from;
    if (!from.isPastBarriers()) return false;
    if (!handler.run) return handler.team.inBarrier || handler.team.ended !== undefined;
    if (call !== NO_CALL || forced || this.#throttle.admits(handler)) return true;
    this.#throttle.holdsBack(handler);
    return false;
  }

  #startNext(queue: HandlerQueue, run: DeferredRun): void {
    const { from, call } = run;
    const payload = run.shift();
    this.count--;
    if (from.handler.run) this.#invoker.start(from, call, payload, 0, payload.length, run.unsettled);
    else this.#refuse(from, call, payload);
    if (!run.empty) return;
    queue.runs.shift();
    this.#bytes -= run.bytes;
    if (queue.open === run) queue.open = undefined;
    run.unstarted.release();
    run.unsettled.release();
  }

  /** A call rejects. A send has no promise, so the barrier rejects instead. */
  #refuse(from: Binding, call: number, payload: number[] | Uint8Array): void {
    if (!Array.isArray(payload)) releaseHandlesIn(payload, from.source);
    const { team, label } = from.handler;
    const text = `PE ${this.#runtime.pe} reached a barrier without defining ${label}, for which PE ${from.source} sent it a message`;
    const fault = () => new DistributedError("parallelism", text, { pes: [this.#runtime.pe] });
    if (call !== NO_CALL) return void this.#invoker.fail(from, call, fault());
    team.fault ??= fault();
    team.done++;
  }
}

/** The sender counts the handles in a message until the receiver releases them, even if the message never starts. */
function releaseHandlesIn(payload: Uint8Array, source: number): void {
  const borrowed: Borrowed[] = [];
  try {
    deserialize(payload, 0, payload.length, { source, borrowed });
  } catch {
    // The message fails anyway, for a better reason.
  }
  releaseBorrowed(borrowed);
}
