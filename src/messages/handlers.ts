import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import { type Borrowed, decode, encodeThrown, type RunReader } from "../codec/index.ts";
import { enterCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Arrivals, Handler, Marker, Ticket } from "./channel.ts";
import { footprint, HANDLER_BYTES } from "./footprint.ts";
import { giveBack } from "./handle.ts";
import type { Outboxes } from "./outboxes.ts";
import type { Throttle } from "./throttle.ts";
import { NO_CALL, NO_GROUP, REPLY_ERROR, REPLY_NUMBER, REPLY_VALUE } from "./wire.ts";

/** As high as the limit on calls that wait to leave, since nothing slows their senders. */
const MOST_RUNNING_BYTES = 2 ** 32;

/** Runs handlers, and answers their callers and the markers that wait for them. */
export class Handlers {
  readonly running = new Set<Ticket>();
  readonly throttle: Throttle;
  started = 0;
  #runningBytes = 0;
  /** `outboxes.chargedBytes` when the last async handler started. The next is charged with the rise since. */
  #chargedBytes = 0;
  /** Those of `running` that are in a task group, by `groupKey`. */
  readonly #grouped = new Map<number, Set<Ticket>>();
  readonly #runtime: Runtime;
  readonly #outboxes: Outboxes;
  /** One serves every message, as nothing keeps it past the decoding. */
  readonly #arrival: { source: number; borrowed: Borrowed[] } = { source: 0, borrowed: [] };

  constructor(runtime: Runtime, outboxes: Outboxes, throttle: Throttle) {
    this.throttle = throttle;
    this.#runtime = runtime;
    this.#outboxes = outboxes;
  }

  /** Call before a series of handlers. */
  begin(): void {
    this.#chargedBytes = this.#outboxes.chargedBytes;
  }

  startCall(from: Arrivals, call: number, words: Float64Array, start: number, count: number): void {
    let result: unknown;
    enterCallback(from.channel.callback);
    this.started++;
    try {
      result = applyToNumbers(from.channel.handler as Handler, words, start, count);
    } catch (error) {
      this.fail(from, call, error);
      return;
    }
    if (isThenable(result)) this.#await(from, call, result, HANDLER_BYTES + 8 * count);
    else this.#succeed(from, call, result);
  }

  /**
   * A run of sends, as `Sink.numbersRun` has it. Returns how many started, which the throttle may cut short. A failure
   * of any ends the job.
   */
  startSends(from: Arrivals, words: Float64Array, start: number, count: number, repeats: number): number {
    const { team, callback, handler } = from.channel;
    let [taken, done] = [0, 0];
    enterCallback(callback);
    try {
      for (let at = start; taken < repeats; at += count) {
        taken++;
        const result = applyToNumbers(handler as Handler, words, at, count);
        if (!isThenable(result)) done++;
        else if (!this.#awaitSend(from, result, HANDLER_BYTES + 8 * count)) break;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    this.started += taken;
    team.done += done;
    return taken;
  }

  /** As `startSends`, for `Sink.objectsRun`. */
  startObjects(from: Arrivals, run: RunReader, most: number): number {
    const { team, callback, handler } = from.channel;
    let taken = 0;
    enterCallback(callback);
    try {
      while (taken < most && !run.done) {
        taken++;
        this.started++;
        const argument = run.next();
        const result = (handler as Handler)(argument);
        if (!isThenable(result)) team.done++;
        else if (!this.#awaitSend(from, result, footprint(argument))) break;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    return taken;
  }

  /** Returns the ticket of a handler that is still running. */
  start(from: Arrivals, call: number, payload: number[] | Uint8Array, start: number, end: number): Ticket | undefined {
    const arrival = this.#arrival;
    const { borrowed } = arrival;
    arrival.source = from.source;
    this.started++;
    try {
      const args = Array.isArray(payload) ? payload : decode(payload, start, end, arrival);
      enterCallback(from.channel.callback);
      const handler = from.channel.handler as Handler;
      const result = !Array.isArray(args) ? handler(args) : args.length === 1 ? handler(args[0]) : handler(...args);
      if (isThenable(result)) {
        if (borrowed.length > 0) arrival.borrowed = [];
        return this.#await(
          from,
          call,
          result,
          footprint(args, end - start),
          borrowed.length > 0 ? borrowed : undefined,
        );
      }
      this.#succeed(from, call, result);
    } catch (error) {
      this.fail(from, call, error);
    }
    if (borrowed.length === 0) return;
    if (from.channel.keepsHandles) borrowed.length = 0;
    else giveBack(borrowed);
  }

  /** For a message that will never start. The sender counts the handles in it until they are given back. */
  discard(from: Arrivals, payload: Uint8Array): void {
    const borrowed: Borrowed[] = [];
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
    if (--marker.left > 0 || this.#runtime.ended) return;
    this.#outboxes.to(marker.source).putFewNumbered(REPLY_NUMBER, marker.call, 0, 0, 0, 0);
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

  /** False if the throttle admits no more. */
  #awaitSend(from: Arrivals, result: PromiseLike<unknown>, bytes: number): boolean {
    this.#await(from, NO_CALL, result, bytes);
    return this.throttle.admits(from.channel);
  }

  #await(from: Arrivals, call: number, result: PromiseLike<unknown>, ownBytes: number, borrowed?: Borrowed[]): Ticket {
    const ticket: Ticket = { from, call, markers: undefined };
    const { team } = from.channel;
    // What a handler relays stays in this PE's memory too, until the flush that it awaits is answered.
    const bytes = call === NO_CALL ? ownBytes + this.#outboxes.chargedBytes - this.#chargedBytes : ownBytes;
    this.begin();
    team.unfinished++;
    this.#enter(ticket);
    this.#runningBytes += ownBytes;
    if (this.#runningBytes > MOST_RUNNING_BYTES) this.#overflow(from);
    if (call === NO_CALL) this.throttle.started(from.channel, bytes);
    const settle = (failed: boolean, value: unknown) => {
      if (failed) this.fail(from, call, value);
      else this.#succeed(from, call, value);
      if (borrowed) giveBack(borrowed);
      this.#leave(ticket);
      this.#runningBytes -= ownBytes;
      if (call === NO_CALL) this.throttle.settled(ticket, bytes);
      for (const marker of ticket.markers ?? []) this.pass(marker);
      if (--team.unfinished === 0) this.#runtime.progress.kick();
    };
    Promise.resolve(result).then(
      (value) => settle(false, value),
      (error) => settle(true, error),
    );
    return ticket;
  }

  #overflow({ channel, source }: Arrivals): void {
    const text = `handlers that have not settled hold over ${formatBytes(MOST_RUNNING_BYTES)} of messages on PE ${this.#runtime.pe}, the latest for ${channel.label}. They wait for later messages, or for calls that nest too deeply.`;
    this.#runtime.fatal("a message could not start", new DistributedError("runtime", text, { pes: [source] }));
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
