import { DistributedError } from "../base/errors.ts";
import { INBOX_AT } from "../base/generated/exchange.ts";
import { type RunReader, serialize } from "../codec/index.ts";
import { enterCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { type Receiver, SLICE_MS } from "../runtime/scheduler.ts";
import { type TeamContext, teamsOf } from "../runtime/team-context.ts";
import type { BarrierOrder } from "./barrier-order.ts";
import { DeferredQueue } from "./deferred-queue.ts";
import { Inbox, type Sink } from "./inbox.ts";
import { Invoker } from "./invoker.ts";
import { Binding, INTERNAL, type LocalHandler } from "./local-handler.ts";
import { Markers } from "./markers.ts";
import type { Sender } from "./sender.ts";
import { Throttle } from "./throttle.ts";
import { corrupt, NO_CALL } from "./wire.ts";

/** How many messages start between two looks at the clock. It begins low, as one handler may take long. */
const FIRST_STRIDE = 4;
const MAX_STRIDE = 256;

type LookUp = (team: TeamContext, name: string) => LocalHandler;

/** Decides for each message that arrives whether it starts now or is deferred. */
export class Dispatcher implements Receiver, Sink {
  readonly invoker: Invoker;
  readonly deferred: DeferredQueue;
  readonly throttle: Throttle;
  readonly #markers: Markers;
  readonly #runtime: Runtime;
  readonly #barrierOrder: BarrierOrder;
  readonly #lookUp: LookUp;
  readonly #inbox: Inbox;
  /** By source, then by the source's id. Null is an internal handler of a freed team: its messages are dropped. */
  readonly #bindings: (Binding | null)[][];

  constructor(sender: Sender, lookUp: LookUp) {
    const { runtime } = sender;
    this.#markers = new Markers(sender);
    this.throttle = new Throttle(sender, (forced) => this.deferred.reconsider(forced));
    this.invoker = new Invoker(sender, this.#markers, this.throttle);
    this.deferred = new DeferredQueue(runtime, this.invoker, this.throttle, this.#markers);
    this.#runtime = runtime;
    this.#barrierOrder = sender.barrierOrder;
    this.#lookUp = lookUp;
    this.#inbox = new Inbox(runtime.exchange.buffer, INBOX_AT, this, sender.calls);
    this.#bindings = Array.from({ length: runtime.size }, () => []);
  }

  get busy(): boolean {
    return this.#inbox.busy || this.deferred.due;
  }

  receive(bytes: number): void {
    this.#inbox.fill(bytes);
    this.resume();
  }

  /** Starts messages for one time slice. */
  resume(): void {
    const { tracer } = this.#runtime;
    const startedBefore = this.invoker.started;
    let began = tracer && performance.now();
    this.invoker.resetCharge();
    for (let stride = FIRST_STRIDE; ; stride = Math.min(2 * stride, MAX_STRIDE)) {
      if (this.#inbox.busy) this.#inbox.read(stride);
      else this.deferred.start(stride);
      if (!this.busy || this.#runtime.ended) break;
      const now = performance.now();
      began ??= now;
      if (now - began > SLICE_MS) break;
    }
    enterCallback(undefined);
    tracer?.span("messages", "handlers", began as number, { started: this.invoker.started - startedBefore });
  }

  numbersCall(source: number, id: number, call: number, words: Float64Array, start: number, count: number): void {
    const from = this.#bindings[source][id];
    if (!from) checkBound(source, from);
    else if (mayStart(from)) this.invoker.startCall(from, call, words, start, count);
    else this.deferred.add(from, call, words.subarray(start, start + count));
  }

  numbersRun(source: number, id: number, words: Float64Array, start: number, count: number, repeats: number): void {
    const from = this.#bindings[source][id];
    if (!from) return void checkBound(source, from);
    const started = this.#mayStartSend(from) ? this.invoker.startSends(from, words, start, count, repeats) : 0;
    for (let index = started; index < repeats; index++) {
      this.deferred.add(from, NO_CALL, words.subarray(start + index * count, start + (index + 1) * count));
    }
  }

  objectsRun(source: number, id: number, run: RunReader, most: number): number {
    const from = this.#bindings[source][id];
    if (from && this.#mayStartSend(from)) return this.invoker.startObjects(from, run, most);
    // Deferred messages are kept as bytes, whose size is known.
    const bytes = serialize(run.next(), []);
    this.value(source, id, NO_CALL, bytes, 0, bytes.length);
    return 1;
  }

  value(source: number, id: number, call: number, bytes: Uint8Array, start: number, end: number): void {
    const from = this.#bindings[source][id];
    if (!from) return void checkBound(source, from);
    if (call === NO_CALL ? this.#mayStartSend(from) : mayStart(from)) this.invoker.start(from, call, bytes, start, end);
    else this.deferred.add(from, call, bytes.subarray(start, end));
  }

  bind(source: number, id: number, teamId: number, group: number, name: string): void {
    const team = teamsOf(this.#runtime).get(teamId);
    if (!team && !name.startsWith(INTERNAL)) {
      const text = `PE ${source} sent the message ${JSON.stringify(name)} on a team while that was being freed`;
      throw new DistributedError("parallelism", text, { pes: [source] });
    }
    const barriers = this.#barrierOrder.passedOnlyBy(source);
    this.#bindings[source][id] = team ? new Binding(this.#lookUp(team, name), source, group, barriers) : null;
  }

  passed(source: number, team: number, epoch: number): void {
    this.#barrierOrder.notePassed(source, team, epoch);
  }

  probe(initiator: number, round: number): void {
    this.throttle.receiveProbe(initiator, round);
  }

  marker(source: number, call: number, settled: boolean, scope: number): void {
    this.deferred.closeRuns();
    this.#markers.answer(source, call, settled, scope);
  }

  #mayStartSend(from: Binding): boolean {
    return mayStart(from) && this.throttle.admits(from.handler);
  }
}

function mayStart(from: Binding): boolean {
  return from.handler.ready && from.isPastBarriers();
}

/** A null binding is no error: its messages are dropped. */
function checkBound(source: number, from: null | undefined): void {
  if (from === undefined) throw corrupt(source, "a message names no handler");
}
