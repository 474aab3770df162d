// Back-pressure at the receiver. While async handlers of sends hold much memory, further sends are deferred. Their
// senders' flushes then wait too, and so does a handler that relays, which passes the pressure upstream.
//
// Handlers that need a later message would then never finish, so two things overrule the throttle. One is a cycle of
// PEs whose handlers wait for each other, found by Chandy, Misra and Haas's edge chasing at one probe for each edge in
// a round. The other is a long standstill.
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Binding, Invocation, LocalHandler } from "./local-handler.ts";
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

export class Throttle {
  /** The unsettled handlers, the oldest first. */
  readonly running = new Set<Invocation>();
  readonly #sender: Sender;
  readonly #admit: (forced?: LocalHandler) => void;
  /** The handlers whose next send is held back. */
  readonly #waiting = new Set<LocalHandler>();
  /** By initiator: the latest round of its probes that this PE has forwarded. */
  readonly #forwardedRounds = new Map<number, number>();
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
    sender.runtime.onEnd(() => clearTimeout(this.#timer));
  }

  /** Whether a send may start. One for an internal handler always may. */
  admits(handler: LocalHandler): boolean {
    return this.#sendBytes < MAX_BYTES || handler.load.bytes < handler.load.allowance || handler.callback === undefined;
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
    const { from, isSend, bytes, relayedBytes } = invocation;
    this.running.add(invocation);
    this.#runningBytes += bytes;
    if (this.#runningBytes > FATAL_BYTES) this.#overflow(from);
    if (!isSend) return;
    this.#sendBytes += bytes + relayedBytes;
    from.handler.load.bytes += bytes + relayedBytes;
  }

  settled(invocation: Invocation): void {
    this.running.delete(invocation);
    this.#runningBytes -= invocation.bytes;
    if (!invocation.isSend) return;
    const bytes = invocation.bytes + invocation.relayedBytes;
    const { load } = invocation.from.handler;
    if (load.blocker === invocation) {
      // The program may well need as many handlers at once again.
      load.allowance = 1.25 * load.bytes;
      load.blocker = undefined;
    }
    this.#sendBytes -= bytes;
    load.bytes -= bytes;
    load.progressed = true;
    load.stillMs = 0;
    if (this.#waiting.size === 0) return;
    // Left alone, the engine would let these handlers' garbage grow to eight times the limit.
    this.#sender.runtime.collector.noteGarbage(bytes);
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
      // A wait for a flush is back-pressure or a cycle, and the probes tell which.
      if (calls.flushesByHandlers === 0) this.#noteStandstill(handler, elapsedMs);
    }
    const checks = progressed || this.#waiting.size === 0 ? 0 : this.#stillChecks + 1;
    const isDue = (checks & (checks - 1)) === 0 || checks % (MAX_PROBE_PAUSE_MS / CHECK_MS) === 0;
    this.#stillChecks = checks;
    if (checks > 0 && isDue) this.#sendProbes(runtime.pe, ++this.#round);
    this.#timer = this.#waiting.size > 0 ? setTimeout(this.#check, CHECK_MS) : undefined;
  };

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
