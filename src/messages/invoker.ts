import { type Borrowed, deserialize, type RunReader, serializeThrown } from "../codec/index.ts";
import { callbackScope, enterCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { releaseBorrowed } from "./calls.ts";
import { footprint, HANDLER_BYTES } from "./footprint.ts";
import type { Binding, HandlerFunction, Invocation } from "./local-handler.ts";
import type { Markers, Pending } from "./markers.ts";
import type { Outboxes } from "./outboxes.ts";
import type { Sender } from "./sender.ts";
import type { Throttle } from "./throttle.ts";
import { NO_CALL, REPLY_ERROR, REPLY_NUMBER, REPLY_VALUE } from "./wire.ts";

/** Runs handlers and replies for them. Each form of record has a loop of its own, which the JIT specialises. */
export class Invoker {
  started = 0;
  /** `outboxes.chargedBytes` when the last async handler started. The next one is charged with the rise since. */
  #chargedBytes = 0;
  readonly #runtime: Runtime;
  readonly #outboxes: Outboxes;
  readonly #markers: Markers;
  readonly #throttle: Throttle;
  /** Reused for every message, as the codec does not keep it. */
  readonly #arrival: { source: number; borrowed: Borrowed[] } = { source: 0, borrowed: [] };

  constructor({ runtime, outboxes }: Sender, markers: Markers, throttle: Throttle) {
    this.#runtime = runtime;
    this.#outboxes = outboxes;
    this.#markers = markers;
    this.#throttle = throttle;
  }

  /** Keeps the next handler from being charged with what was sent before it. */
  resetCharge(): void {
    this.#chargedBytes = this.#outboxes.chargedBytes;
  }

  /** Starts a call whose arguments are numbers. */
  startCall(from: Binding, call: number, words: Float64Array, start: number, count: number): void {
    const { handler } = from;
    let result: unknown;
    handler.scope ??= callbackScope(handler.callback);
    this.started++;
    try {
      result = handler.scope.runInAsyncScope(
        applyToNumbers,
        undefined,
        handler.run as HandlerFunction,
        words,
        start,
        count,
      );
    } catch (error) {
      this.fail(from, call, error);
      return;
    }
    if (isThenable(result)) this.#await(from, call, result, HANDLER_BYTES + 8 * count);
    else this.#succeed(from, call, result);
  }

  /** Starts `repeats` sends of `count` numbers each. Returns how many started, which the throttle may cut short. */
  startSends(from: Binding, words: Float64Array, start: number, count: number, repeats: number): number {
    const { team, callback, run } = from.handler;
    let left = repeats;
    enterCallback(callback);
    try {
      for (let at = start; left > 0; at += count) {
        left--;
        const result = applyToNumbers(run as HandlerFunction, words, at, count);
        if (!isThenable(result)) continue;
        // The loop counts only `left`, and below takes every send for done. This one is counted when it settles.
        team.done--;
        if (!this.#awaitSend(from, result, HANDLER_BYTES + 8 * count)) break;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    this.started += repeats - left;
    team.done += repeats - left;
    return repeats - left;
  }

  /** As `startSends`, for at most `most` sends of one object each. */
  startObjects(from: Binding, objects: RunReader, most: number): number {
    const { team, callback, run } = from.handler;
    let taken = 0;
    enterCallback(callback);
    try {
      while (taken < most && !objects.done) {
        taken++;
        this.started++;
        const argument = objects.next();
        const result = (run as HandlerFunction)(argument);
        if (!isThenable(result)) team.done++;
        else if (!this.#awaitSend(from, result, footprint(argument))) break;
      }
    } catch (error) {
      this.fail(from, NO_CALL, error);
    }
    return taken;
  }

  /** Starts any one message. A deferred one keeps its place, `pending`, among the sender's markers. */
  start(from: Binding, call: number, payload: number[] | Uint8Array, at: number, end: number, pending?: Pending): void {
    const arrival = this.#arrival;
    const { borrowed } = arrival;
    arrival.source = from.source;
    this.started++;
    try {
      const args = Array.isArray(payload) ? payload : deserialize(payload, at, end, arrival);
      enterCallback(from.handler.callback);
      const run = from.handler.run as HandlerFunction;
      const result = !Array.isArray(args) ? run(args) : args.length === 1 ? run(args[0]) : run(...args);
      if (isThenable(result)) {
        const handles = borrowed.length > 0 ? borrowed.splice(0) : undefined;
        return void this.#await(from, call, result, footprint(args, end - at), handles, pending?.retain());
      }
      this.#succeed(from, call, result);
    } catch (error) {
      this.fail(from, call, error);
    }
    if (borrowed.length === 0) return;
    if (from.handler.keepsHandles) borrowed.length = 0;
    else releaseBorrowed(borrowed);
  }

  /** Rejects a call. A send has no promise to reject, so its failure ends the job. */
  fail(from: Binding, call: number, error: unknown): void {
    if (this.#runtime.ended) return;
    if (call === NO_CALL) this.#runtime.fatal(`${from.handler.label} failed on a send from PE ${from.source}`, error);
    else this.#outboxes.to(from.source).putBytes(REPLY_ERROR, call, serializeThrown(error));
  }

  #succeed(from: Binding, call: number, result: unknown): void {
    if (call === NO_CALL) from.handler.team.done++;
    else if (!this.#runtime.ended) this.#reply(from, call, result);
  }

  #reply(from: Binding, call: number, result: unknown): void {
    const box = this.#outboxes.to(from.source);
    try {
      if (typeof result === "number") box.putFewNumbered(REPLY_NUMBER, call, 1, result, 0, 0);
      else if (result === undefined) box.putFewNumbered(REPLY_NUMBER, call, 0, 0, 0, 0);
      else box.putValue(REPLY_VALUE, call, result, "value");
    } catch (error) {
      this.fail(from, call, error);
    }
  }

  /** Returns whether the throttle admits a further send. */
  #awaitSend(from: Binding, result: PromiseLike<unknown>, bytes: number): boolean {
    this.#await(from, NO_CALL, result, bytes);
    return this.#throttle.admits(from.handler);
  }

  #await(
    from: Binding,
    call: number,
    result: PromiseLike<unknown>,
    bytes: number,
    borrowed?: Borrowed[],
    pending: Pending = this.#markers.unsettled(from),
  ): void {
    const { team, load } = from.handler;
    const sentBytes = this.#outboxes.chargedBytes - this.#chargedBytes;
    const relayedBytes = Math.max(sentBytes, this.#throttle.expectedBytes(from.handler));
    const invocation: Invocation = { from, isSend: call === NO_CALL, bytes, relayedBytes, trial: load.trial };
    this.resetCharge();
    this.#throttle.started(invocation);
    team.unfinished++;
    const settle = (failed: boolean, value: unknown) => {
      if (failed) this.fail(from, call, value);
      else this.#succeed(from, call, value);
      if (borrowed) releaseBorrowed(borrowed);
      this.#throttle.settled(invocation);
      pending.release();
      // A barrier may be waiting for the last one.
      if (--team.unfinished === 0) this.#runtime.progress.kick();
    };
    Promise.resolve(result).then(
      (value) => settle(false, value),
      (error) => settle(true, error),
    );
  }
}

function applyToNumbers(run: HandlerFunction, words: Float64Array, start: number, count: number): unknown {
  if (count === 1) return run(words[start]);
  if (count === 2) return run(words[start], words[start + 1]);
  if (count === 3) return run(words[start], words[start + 1], words[start + 2]);
  return count === 0 ? run() : run(...words.subarray(start, start + count));
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof value === "object" && typeof (value as PromiseLike<unknown> | null)?.then === "function";
}
