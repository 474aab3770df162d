// Back-pressure at the receiver. While async handlers of sends hold much memory, further sends wait to start. Their
// senders' flushes then wait too, and so does a handler that relays, which passes the pressure upstream.
//
// Handlers that need a later message would then never finish, so two things overrule the throttle: a cycle of PEs whose
// handlers wait for each other, which edge-chasing probes find (Chandy, Misra and Haas), and a long standstill.
import type { Runtime } from "../runtime/runtime.ts";
import type { Channel, Ticket } from "./channel.ts";

const MOST_BYTES = 24 << 20;
const CHECK_MS = 10;
const LONGEST_PROBE_PAUSE_MS = 2000;
/** Nothing shows whether a promise of the program's own waits for a slow disk or for a later message, except time. */
const PATIENCE_MS = 20_000;

/** The rest of the message layer, as the throttle sees it. */
export interface ThrottleHost {
  /** The world PEs for whose answer some handler waits. */
  awaitedByHandlers(): Iterable<number>;
  /** Whether some handler waits for a flush, which will be answered whatever this PE holds back. */
  handlersAreFlushing(): boolean;
  oldestSend(channel: Channel): Ticket | undefined;
  sendProbe(worldPe: number, origin: number, round: number): void;
  /** Starts what the throttle now admits; with a channel, all that this one holds now. */
  admit(channel?: Channel): void;
}

export class Throttle {
  readonly #runtime: Runtime;
  readonly #host: ThrottleHost;
  /** The channels whose next send is held back. */
  readonly #waiting = new Set<Channel>();
  /** By world PE: the latest round of its probes that this PE has passed on. */
  readonly #seenRounds = new Map<number, number>();
  #bytes = 0;
  #timer: Timer | undefined;
  /** For how many checks no waiting channel has moved. */
  #stillChecks = 0;
  #checkedAt = 0;
  #round = 0;

  constructor(runtime: Runtime, host: ThrottleHost) {
    this.#runtime = runtime;
    this.#host = host;
    runtime.onEnd(() => clearTimeout(this.#timer));
  }

  /** Whether a send may start. The runtime's own always may. */
  admits(channel: Channel): boolean {
    return this.#bytes < MOST_BYTES || channel.load.bytes < channel.load.allowance || channel.callback === undefined;
  }

  /** Call on finding that it does not admit a channel's next send. */
  holdsBack(channel: Channel): void {
    this.#waiting.add(channel);
    this.#timer ??= setTimeout(this.#check, CHECK_MS);
  }

  /** Call once the channel holds no message. */
  forget(channel: Channel): void {
    this.#waiting.delete(channel);
  }

  started({ load }: Channel, bytes: number): void {
    this.#bytes += bytes;
    load.bytes += bytes;
  }

  settled(ticket: Ticket, bytes: number): void {
    const { load } = ticket.from.channel;
    if (load.blocker === ticket) {
      // The program may well need as many handlers at once again.
      load.allowance = 1.25 * load.bytes;
      load.blocker = undefined;
    }
    this.#bytes -= bytes;
    load.bytes -= bytes;
    load.moved = true;
    load.stillMs = 0;
    if (this.#waiting.size === 0) return;
    // Left alone, the engine would let these handlers' garbage grow to eight times the limit.
    this.#runtime.collector.noteGarbage(bytes);
    this.#host.admit();
  }

  /** A probe has come along a chain of handlers that wait, which began at `origin`. */
  probed(origin: number, round: number): void {
    if (origin === this.#runtime.pe) {
      if (round !== this.#round || this.#stillChecks === 0) return;
      this.#stillChecks = 0;
      for (const channel of this.#waiting) this.#host.admit(channel);
    } else if (this.#seenRounds.get(origin) !== round && (this.#waiting.size === 0 || this.#stillChecks > 0)) {
      this.#seenRounds.set(origin, round);
      this.#probe(origin, round);
    }
  }

  #probe(origin: number, round: number): void {
    for (const worldPe of this.#host.awaitedByHandlers()) this.#host.sendProbe(worldPe, origin, round);
  }

  readonly #check = (): void => {
    const now = performance.now();
    // A check that comes late was kept by this PE's own computing, during which no handler could settle.
    const elapsedMs = Math.min(now - this.#checkedAt, 5 * CHECK_MS);
    this.#checkedAt = now;
    let moved = false;
    for (const channel of this.#waiting) {
      moved ||= channel.load.moved;
      channel.load.moved = false;
      if (!this.#host.handlersAreFlushing()) this.#endure(channel, elapsedMs);
    }
    const checks = moved ? 0 : this.#stillChecks + 1;
    const isDue = (checks & (checks - 1)) === 0 || checks % (LONGEST_PROBE_PAUSE_MS / CHECK_MS) === 0;
    this.#stillChecks = this.#waiting.size > 0 ? checks : 0;
    if (this.#stillChecks > 0 && isDue) this.#probe(this.#runtime.pe, ++this.#round);
    this.#timer = this.#waiting.size > 0 ? setTimeout(this.#check, CHECK_MS) : undefined;
  };

  #endure(channel: Channel, elapsedMs: number): void {
    const { load } = channel;
    load.stillMs += elapsedMs;
    // The senders' flushes must not time out first.
    if (load.stillMs < Math.min(PATIENCE_MS, this.#runtime.settings.timeoutMs / 2)) return;
    load.stillMs = 0;
    load.blocker = this.#host.oldestSend(channel);
    if (load.blocker) load.allowance = Infinity;
    this.#host.admit();
  }
}
