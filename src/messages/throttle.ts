// Back-pressure at the receiver. While async handlers of sends hold much memory, further sends are deferred. Their
// senders' flushes then wait too, and so does a handler that relays, which passes the pressure upstream.
//
// A handler that has started cannot be stopped from sending, but it awaits a flush after at most one message too many.
// So each is charged in advance with the largest message that its name has sent of late. To learn that size safely, a
// name has a trial the first time that TRIAL_SENDS of its sends run at once: no more start until those have settled.
//
// Handlers that need a later message would then never finish, so two things overrule the throttle. One is a cycle of
// PEs whose handlers wait for each other, found by Chandy, Misra and Haas's edge chasing at one probe for each edge in
// a round. The other is a long standstill.
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import { currentCallback } from "../runtime/callback.ts";
import { type Binding, type Invocation, type LocalHandler, Trial } from "./local-handler.ts";
import type { Sender } from "./sender.ts";
import { NO_CALL, PROBE } from "./wire.ts";

/** While the handlers of sends hold this much, further sends wait. */
const MAX_BYTES = 24 << 20;
/** The job ends if all unsettled handlers hold this much. It equals the limit on calls that wait to leave a PE. */
const FATAL_BYTES = 2 ** 32;
const CHECK_MS = 10;
const MAX_PROBE_PAUSE_MS = 2000;
/** Only time shows whether a handler's promise waits for a slow disk or for a later message. */
const STANDSTILL_MS = 20_000;
const TRIAL_SENDS = 32;
/** A trial ends after this long in any case, as its handlers may be waiting for the sends that it holds back. */
const MAX_TRIAL_MS = 1000;
/** The largest message for which memory is promised to stay bounded. */
const MAX_EXPECTED_BYTES = 1 << 20;
/** A size is forgotten when this many of the name's sends have settled, and none has sent even half as much. */
const REMEMBERED_SENDS = 1024;

export class Throttle {
  /** The unsettled handlers, the oldest first. */
  readonly running = new Set<Invocation>();
  readonly #sender: Sender;
  readonly #admit: (forced?: LocalHandler) => void;
  /** The handlers whose next send is held back. */
  readonly #waiting = new Set<LocalHandler>();
  /** By initiator: the latest round of its probes that this PE has forwarded. */
  readonly #forwardedRounds = new Map<number, number>();
  /** By callback: the largest message that it has sent of late, and after how many more sends that is forgotten. */
  readonly #largest = new Map<string | undefined, { bytes: number; sendsLeft: number }>();
  /** `outboxes.chargedBytes` when a send last settled. */
  #chargedBytes = 0;
  #runningBytes = 0;
  #sendBytes = 0;
  #timer: Timer | undefined;
  /** For how many checks no waiting handler has made progress. */
  #stillChecks = 0;
  #checkedAt = 0;
  #round = 0;

  /** `admit` starts the deferred sends for which there is room, and all those of `forced`. */
  constructor(sender: Sender, admit: (forced?: LocalHandler) => void) {
    this.#sender = sender;
    this.#admit = admit;
    sender.outboxes.wroteLarge = (bytes) => this.#noteLarge(bytes);
    sender.runtime.onEnd(() => clearTimeout(this.#timer));
  }

  /** Whether a send may start. One for an internal handler always may. */
  admits({ load, callback }: LocalHandler): boolean {
    const hasRoom = this.#sendBytes < MAX_BYTES || load.bytes < load.allowance;
    return (hasRoom && !load.trial?.full) || callback === undefined;
  }

  /** What a handler that has just started may yet send before it awaits a flush. */
  expectedBytes({ callback }: LocalHandler): number {
    return this.#largest.get(callback)?.bytes ?? 0;
  }

  /** Call when a handler's next send stays deferred because `admits` is false. */
  holdsBack(handler: LocalHandler): void {
    this.#waiting.add(handler);
    this.#timer ??= setTimeout(this.#check, CHECK_MS);
  }

  /** Call once the handler has no deferred message. */
  forget(handler: LocalHandler): void {
    this.#waiting.delete(handler);
  }

  started(invocation: Invocation): void {
    const { from, isSend, bytes, relayedBytes, trial } = invocation;
    this.running.add(invocation);
    this.#runningBytes += bytes;
    if (this.#runningBytes > FATAL_BYTES) this.#overflow(from);
    if (!isSend) return;
    this.#sendBytes += bytes + relayedBytes;
    from.handler.load.bytes += bytes + relayedBytes;
    if (trial && ++trial.running === TRIAL_SENDS) trial.full = true;
  }

  settled(invocation: Invocation): void {
    this.running.delete(invocation);
    this.#runningBytes -= invocation.bytes;
    if (!invocation.isSend) return;
    const bytes = invocation.bytes + invocation.relayedBytes;
    const { load } = invocation.from.handler;
    const { outboxes, runtime } = this.#sender;
    if (load.blocker === invocation) {
      // The program may well need as many handlers at once again.
      load.allowance = 1.25 * load.bytes;
      load.blocker = undefined;
    }
    this.#sendBytes -= bytes;
    load.bytes -= bytes;
    load.progressed = true;
    load.stillMs = 0;
    this.#learnFrom(invocation);
    const sentBytes = outboxes.chargedBytes - this.#chargedBytes;
    this.#chargedBytes = outboxes.chargedBytes;
    if (this.#waiting.size === 0) return;
    // Left alone, the engine would let these handlers' garbage grow to eight times the limit.
    runtime.collector.noteGarbage(invocation.bytes + sentBytes);
    this.#admit();
  }

  /** A probe that returns to its initiator shows a cycle. Others forward it once, unless they are making progress. */
  receiveProbe(initiator: number, round: number): void {
    if (initiator === this.#sender.runtime.pe) {
      if (round !== this.#round || this.#stillChecks === 0) return;
      this.#stillChecks = 0;
      for (const handler of this.#waiting) this.#admit(handler);
    } else if (this.#forwardedRounds.get(initiator) !== round && (this.#waiting.size === 0 || this.#stillChecks > 0)) {
      this.#forwardedRounds.set(initiator, round);
      this.#sendProbes(initiator, round);
    }
  }

  #noteLarge(messageBytes: number): void {
    const callback = this.#sendBytes > 0 ? currentCallback() : undefined;
    if (callback === undefined) return;
    const [bytes, before] = [Math.min(messageBytes, MAX_EXPECTED_BYTES), this.#largest.get(callback)?.bytes ?? 0];
    if (2 * bytes < before) return;
    this.#largest.set(callback, { bytes: Math.max(bytes, before), sendsLeft: REMEMBERED_SENDS });
  }

  /** Ends a trial with its last send, and begins another when a size is forgotten. */
  #learnFrom({ from, trial }: Invocation): void {
    const { load, callback } = from.handler;
    if (trial && --trial.running === 0 && trial.full && trial === load.trial) load.trial = undefined;
    const largest = this.#largest.get(callback);
    if (!largest || --largest.sendsLeft > 0) return;
    this.#largest.delete(callback);
    load.trial ??= new Trial();
  }

  #overflow({ handler, source }: Binding): void {
    const { runtime } = this.#sender;
    const text = `handlers that have not settled hold over ${formatBytes(FATAL_BYTES)} of messages on PE ${runtime.pe}, the latest for ${handler.label}. They wait for later messages, or for calls that nest too deeply.`;
    runtime.fatal("a message could not start", new DistributedError("runtime", text, { pes: [source] }));
  }

  #sendProbes(initiator: number, round: number): void {
    const { calls, outboxes } = this.#sender;
    for (const [worldPe, count] of calls.awaitedByHandlers.entries()) {
      if (count > 0) outboxes.to(worldPe).putNumbers(PROBE, NO_CALL, [initiator, round]);
    }
  }

  /** Runs while any handler waits. Without progress it begins rounds of probes, with exponential backoff. */
  readonly #check = (): void => {
    const { calls, runtime } = this.#sender;
    const now = performance.now();
    // A late check means that this PE was computing, and meanwhile no handler could settle.
    const elapsedMs = Math.min(now - this.#checkedAt, 5 * CHECK_MS);
    this.#checkedAt = now;
    let progressed = false;
    for (const handler of this.#waiting) {
      progressed ||= handler.load.progressed;
      handler.load.progressed = false;
      this.#timeTrial(handler, elapsedMs);
      // A wait for a flush is back-pressure or a cycle, and the probes tell which.
      if (calls.flushesByHandlers === 0) this.#noteStandstill(handler, elapsedMs);
    }
    const checks = progressed || this.#waiting.size === 0 ? 0 : this.#stillChecks + 1;
    const isDue = (checks & (checks - 1)) === 0 || checks % (MAX_PROBE_PAUSE_MS / CHECK_MS) === 0;
    this.#stillChecks = checks;
    if (checks > 0 && isDue) this.#sendProbes(runtime.pe, ++this.#round);
    this.#timer = this.#waiting.size > 0 ? setTimeout(this.#check, CHECK_MS) : undefined;
  };

  #timeTrial({ load }: LocalHandler, elapsedMs: number): void {
    if (!load.trial?.full) return;
    load.trial.heldMs += elapsedMs;
    if (load.trial.heldMs < Math.min(MAX_TRIAL_MS, this.#sender.runtime.settings.timeoutMs / 4)) return;
    load.trial = undefined;
    this.#admit();
  }

  /** Lifts a handler's bound once none of its sends has settled for long, and before its senders' flushes time out. */
  #noteStandstill(handler: LocalHandler, elapsedMs: number): void {
    const { load } = handler;
    load.stillMs += elapsedMs;
    if (load.stillMs < Math.min(STANDSTILL_MS, this.#sender.runtime.settings.timeoutMs / 2)) return;
    load.stillMs = 0;
    load.blocker = this.running.values().find(({ from, isSend }) => isSend && from.handler === handler);
    if (load.blocker) load.allowance = Infinity;
    this.#admit();
  }
}
