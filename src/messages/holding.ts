import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Wait } from "../runtime/stalls.ts";
import type { Channel, HeldMessage, Ticket } from "./channel.ts";
import type { Handlers } from "./handlers.ts";
import { NO_CALL } from "./wire.ts";

/** Above one message of the largest size. */
const MOST_HELD_BYTES = 1.5 * 2 ** 30;
const OVERHEAD_BYTES = 160;

const sizeOf = ({ payload }: HeldMessage): number => OVERHEAD_BYTES + payload.length * (Array.isArray(payload) ? 8 : 1);

/** Messages that cannot start yet: their handler is not defined, or this PE has not passed their barrier. */
export class Holding {
  /** Whether some may be able to start now. */
  due = false;
  readonly #runtime: Runtime;
  readonly #handlers: Handlers;
  readonly #channels = new Map<Channel, Wait>();
  #bytes = 0;

  constructor(runtime: Runtime, handlers: Handlers) {
    this.#runtime = runtime;
    this.#handlers = handlers;
    runtime.stalls.addSource(() => [...this.#channels].filter(([{ handler }]) => !handler).map(([, wait]) => wait));
  }

  *tickets(): Iterable<Ticket> {
    for (const channel of this.#channels.keys()) yield* channel.held;
  }

  hold(message: HeldMessage): void {
    const { channel } = message.from;
    channel.ready = false;
    channel.held.push(message);
    if (!this.#channels.has(channel)) this.#channels.set(channel, this.#waitForHandler(channel));
    if (channel.team.inBarrier) this.due = true;
    this.#bytes += sizeOf(message);
    if (this.#bytes > MOST_HELD_BYTES) {
      const text = `over ${formatBytes(MOST_HELD_BYTES)} of messages wait to start on PE ${this.#runtime.pe}, the latest for ${channel.label}. Await team.flush() when send returns false.`;
      throw new DistributedError("runtime", text, { pes: [message.from.source] });
    }
  }

  /** Call when a handler is defined, and when a barrier is entered or passed. */
  reconsider(): void {
    if (this.#channels.size === 0) return;
    this.due = true;
    this.#runtime.pump.kick();
  }

  /** Starts at most `count` of them. */
  release(count: number): void {
    let left = count;
    // First, as a handler that starts here may define the handler of a channel that the loop has passed.
    this.due = false;
    for (const channel of this.#channels.keys()) {
      const { team, held } = channel;
      while (held.first?.from.isPastBarriers() && (channel.handler || team.inBarrier || team.ended)) {
        if (left-- === 0) {
          this.due = true;
          return;
        }
        this.#start(held.shift() as HeldMessage);
      }
      if (held.first) continue;
      this.#channels.delete(channel);
      channel.ready = channel.handler !== undefined;
    }
  }

  #start(message: HeldMessage): void {
    const { from, call, payload, markers = [] } = message;
    this.#bytes -= sizeOf(message);
    let running: Ticket | undefined;
    if (from.channel.handler) running = this.#handlers.start(from, call, payload, 0, payload.length);
    else this.#refuse(message);
    if (running) running.markers = markers.filter((marker) => marker.settled);
    for (const marker of markers) if (!(running && marker.settled)) this.#handlers.pass(marker);
  }

  /** A call is rejected. A send has only the barrier to reject. */
  #refuse({ from, call, payload }: HeldMessage): void {
    if (!Array.isArray(payload)) this.#handlers.discard(from, payload);
    const { team, label } = from.channel;
    const text = `PE ${this.#runtime.pe} reached a barrier without defining ${label}, for which PE ${from.source} sent it a message`;
    const fault = () => new DistributedError("parallelism", text, { pes: [this.#runtime.pe] });
    if (call !== NO_CALL) return void this.#handlers.fail(from, call, fault());
    team.fault ??= fault();
    team.done++;
  }

  #waitForHandler(channel: Channel): Wait {
    const { pe } = this.#runtime;
    const source = channel.held.first?.from.source;
    return {
      describe: () => ({
        text: `a message from PE ${source} waits for PE ${pe} to define ${channel.label}`,
        pes: [pe],
      }),
      fail: (error) => channel.handler || this.#runtime.fatal("a message could not start", error),
    };
  }
}
