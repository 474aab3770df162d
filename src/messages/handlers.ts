import { decode, encodeThrown, type RunReader } from "../codec/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Arrivals, Handler, Marker, Ticket } from "./channel.ts";
import { giveBack } from "./handle.ts";
import type { Outboxes } from "./outboxes.ts";
import { NO_CALL, NO_GROUP, REPLY_ERROR, REPLY_NUMBER, REPLY_VALUE } from "./wire.ts";

/** With more handlers than this unsettled, a flush is answered late, which slows their senders. */
const CROWD = 1 << 15;
/** But not if none has settled for this long: they may be waiting for those senders. */
const CROWD_PATIENCE_MS = 50;

/** Runs handlers, and answers their callers and the markers that wait for them. */
export class Handlers {
  readonly running = new Set<Ticket>();
  /** How many have started, and how many of those have settled later. */
  started = 0;
  #settledLater = 0;
  /** Those of `running` that are in a task group, by `groupKey`. */
  readonly #grouped = new Map<number, Set<Ticket>>();
  readonly #runtime: Runtime;
  readonly #outboxes: Outboxes;
  #lateAnswers: Marker[] = [];
  /** One serves every message, as nothing keeps it past the decoding. */
  readonly #arrival: { source: number; borrowed: Disposable[] } = { source: 0, borrowed: [] };

  constructor(runtime: Runtime, outboxes: Outboxes) {
    this.#runtime = runtime;
    this.#outboxes = outboxes;
  }

  startCall(from: Arrivals, call: number, words: Float64Array, start: number, count: number): void {
    const runtime = this.#runtime;
    let result: unknown;
    runtime.callback = from.channel.title;
    this.started++;
    try {
      result = applyToNumbers(from.channel.handler as Handler, words, start, count);
    } catch (error) {
      runtime.callback = undefined;
      this.fail(from, call, error);
      return;
    }
    runtime.callback = undefined;
    if (isThenable(result)) this.#await({ from, call, markers: undefined }, result, undefined);
    else this.#succeed(from, call, result);
  }

  /** A run of sends, as `Sink.numbersRun` has it. A failure of any ends the job. */
  startSends(from: Arrivals, words: Float64Array, start: number, count: number, repeats: number): void {
    const { team, title, handler } = from.channel;
    let done = 0;
    this.#runtime.callback = title;
    this.started += repeats;
    try {
      for (let left = repeats, at = start; left > 0; left--, at += count) {
        const result = applyToNumbers(handler as Handler, words, at, count);
        if (isThenable(result)) this.#await({ from, call: NO_CALL, markers: undefined }, result, undefined);
        else done++;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    this.#runtime.callback = undefined;
    team.done += done;
  }

  /** As `startSends`, for `Sink.objectsRun`. */
  startObjects(from: Arrivals, run: RunReader, most: number): number {
    const { team, title, handler } = from.channel;
    let taken = 0;
    this.#runtime.callback = title;
    try {
      while (taken < most && !run.done) {
        taken++;
        this.started++;
        const result = (handler as Handler)(run.next());
        if (isThenable(result)) this.#await({ from, call: NO_CALL, markers: undefined }, result, undefined);
        else team.done++;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    this.#runtime.callback = undefined;
    return taken;
  }

  /** Returns the ticket of a handler that is still running. */
  start(from: Arrivals, call: number, payload: number[] | Uint8Array, start: number, end: number): Ticket | undefined {
    const runtime = this.#runtime;
    const arrival = this.#arrival;
    const { borrowed } = arrival;
    arrival.source = from.source;
    this.started++;
    try {
      const args = Array.isArray(payload) ? payload : decode(payload, start, end, arrival);
      runtime.callback = from.channel.title;
      const handler = from.channel.handler as Handler;
      const result = !Array.isArray(args) ? handler(args) : args.length === 1 ? handler(args[0]) : handler(...args);
      runtime.callback = undefined;
      if (isThenable(result)) {
        if (borrowed.length > 0) arrival.borrowed = [];
        return this.#await({ from, call, markers: undefined }, result, borrowed.length > 0 ? borrowed : undefined);
      }
      this.#succeed(from, call, result);
    } catch (error) {
      runtime.callback = undefined;
      this.fail(from, call, error);
    }
    if (borrowed.length === 0) return;
    if (from.channel.keepsHandles) borrowed.length = 0;
    else giveBack(borrowed);
  }

  /** For a message that will never start. The sender counts the handles in it until they are given back. */
  discard(from: Arrivals, payload: Uint8Array): void {
    const borrowed: Disposable[] = [];
    try {
      decode(payload, 0, payload.length, { source: from.source, borrowed });
    } catch {
      // The message fails anyway, for a better reason.
    }
    giveBack(borrowed);
  }

  fail(from: Arrivals, call: number, error: unknown): void {
    if (this.#runtime.ended) return;
    if (call === NO_CALL) this.#runtime.fatal(`${from.channel.label} failed on a send from PE ${from.source}`, error);
    else this.#outboxes.to(from.source).putBytes(REPLY_ERROR, call, encodeThrown(error));
  }

  /** The running handlers of one sender's task group. */
  runningIn(source: number, group: number): Iterable<Ticket> {
    return this.#grouped.get(this.#groupKey(source, group)) ?? [];
  }

  #groupKey(source: number, group: number): number {
    return group * this.#runtime.size + source;
  }

  #enter(ticket: Ticket): void {
    this.running.add(ticket);
    if (ticket.from.group === NO_GROUP) return;
    const key = this.#groupKey(ticket.from.source, ticket.from.group);
    this.#grouped.set(key, (this.#grouped.get(key) ?? new Set()).add(ticket));
  }

  #leave(ticket: Ticket): void {
    this.running.delete(ticket);
    if (ticket.from.group === NO_GROUP) return;
    const key = this.#groupKey(ticket.from.source, ticket.from.group);
    const tickets = this.#grouped.get(key);
    if (tickets?.delete(ticket) && tickets.size === 0) this.#grouped.delete(key);
  }

  /** One of the messages that `marker` waits for has passed. */
  pass(marker: Marker): void {
    if (--marker.left > 0) return;
    if (marker.settled || this.running.size <= CROWD) this.#answer(marker);
    else if (this.#lateAnswers.push(marker) === 1) this.#answerIfStuck();
  }

  #answer({ source, call }: Marker): void {
    if (!this.#runtime.ended) this.#outboxes.to(source).putFewNumbered(REPLY_NUMBER, call, 0, 0, 0, 0);
  }

  #answerIfStuck(): void {
    const [answers, settled] = [this.#lateAnswers, this.#settledLater];
    setTimeout(() => {
      if (answers !== this.#lateAnswers) return;
      if (settled === this.#settledLater) this.#answerLate();
      else this.#answerIfStuck();
    }, CROWD_PATIENCE_MS).unref();
  }

  #answerLate(): void {
    for (const marker of this.#lateAnswers) this.#answer(marker);
    this.#lateAnswers = [];
  }

  #succeed(from: Arrivals, call: number, result: unknown): void {
    if (call === NO_CALL) from.channel.team.done++;
    else if (!this.#runtime.ended) this.#reply(from, call, result);
  }

  #reply(from: Arrivals, call: number, result: unknown): void {
    const box = this.#outboxes.to(from.source);
    try {
      if (typeof result === "number") box.putFewNumbered(REPLY_NUMBER, call, 1, result, 0, 0);
      else if (result === undefined) box.putFewNumbered(REPLY_NUMBER, call, 0, 0, 0, 0);
      else box.putValue(REPLY_VALUE, call, result, "value");
    } catch (error) {
      this.fail(from, call, error);
    }
  }

  #await(ticket: Ticket, result: PromiseLike<unknown>, borrowed: Disposable[] | undefined): Ticket {
    const { from, call } = ticket;
    const { team } = from.channel;
    team.unfinished++;
    this.#enter(ticket);
    const settle = (failed: boolean, value: unknown) => {
      if (failed) this.fail(from, call, value);
      else this.#succeed(from, call, value);
      if (borrowed) giveBack(borrowed);
      this.#leave(ticket);
      this.#settledLater++;
      for (const marker of ticket.markers ?? []) this.pass(marker);
      if (this.#lateAnswers.length > 0 && this.running.size <= CROWD / 2) this.#answerLate();
      if (--team.unfinished === 0) this.#runtime.pump.kick();
    };
    Promise.resolve(result).then(
      (value) => settle(false, value),
      (error) => settle(true, error),
    );
    return ticket;
  }
}

function applyToNumbers(handler: Handler, words: Float64Array, start: number, count: number): unknown {
  if (count === 1) return handler(words[start]);
  if (count === 2) return handler(words[start], words[start + 1]);
  if (count === 3) return handler(words[start], words[start + 1], words[start + 2]);
  return count === 0 ? handler() : handler(...words.subarray(start, start + count));
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof value === "object" && typeof (value as PromiseLike<unknown> | null)?.then === "function";
}
