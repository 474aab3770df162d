// The eager path: the smallest batches of messages go straight to and from local peers' rings. A request and its reply
// otherwise take four native calls, which cost more than the rest of the round trip.
import { ARMED_AT } from "../base/generated/control-area.ts";
import { INBOX_AT } from "../base/generated/exchange.ts";
import { native } from "../native/index.ts";
import type { Exchange } from "./exchange.ts";
import type { Lifetime } from "./lifetime.ts";
import type { LocalPeers } from "./local-peers.ts";
import { EMPTY, MOST_SLOT_BYTES, type Ring } from "./ring.ts";
import { type Condition, REPLY_POLLS, type WaitPolicy } from "./wait-policy.ts";

interface Connection {
  readonly worldPe: number;
  readonly outgoing: Ring;
  readonly incoming: Ring;
  /** Its first word is not zero while the peer must be woken for a frame. */
  readonly armed: Int32Array;
}

export class EagerPath implements Condition {
  /** What has gone this way to other PEs, which native code has not counted. */
  framesSent = 0;
  bytesSent = 0;
  /** Whether a small batch has just left, so that an answer is likely. */
  expecting = false;
  readonly #lifetime: Lifetime;
  readonly #waitPolicy: WaitPolicy;
  readonly #exchange: Exchange;
  readonly #peers: LocalPeers | undefined;
  readonly #pe: number;
  readonly #inbox: Int32Array;
  readonly #byWorldPe: (Connection | undefined)[];
  readonly #connections: Connection[] = [];
  /** The connection that was polled last, and the bytes of the frame found there. */
  #current = 0;
  #found = EMPTY;

  /** Without `peers`, the path is closed. */
  constructor(
    lifetime: Lifetime,
    waitPolicy: WaitPolicy,
    exchange: Exchange,
    peers: LocalPeers | undefined,
    pe: number,
    size: number,
  ) {
    this.#lifetime = lifetime;
    this.#waitPolicy = waitPolicy;
    this.#exchange = exchange;
    this.#peers = peers;
    this.#pe = pe;
    this.#inbox = new Int32Array(exchange.buffer, INBOX_AT);
    this.#byWorldPe = new Array(size).fill(undefined);
  }

  /** False if the caller must send the batch natively. */
  send(worldPe: number, words: Int32Array, bytes: number): boolean {
    // Frames in the backlog come first, and the progress thread may be writing them now.
    if (bytes > MOST_SLOT_BYTES || this.#exchange.backlog > 0 || this.#lifetime.ended) return false;
    const connection = this.#byWorldPe[worldPe] ?? this.#connect(worldPe);
    if (!connection?.outgoing.push(words, bytes)) return false;
    if (Atomics.load(connection.armed, 0) !== 0) native.wakeForFrame(worldPe);
    if (worldPe !== this.#pe) {
      this.framesSent++;
      this.bytesSent += bytes;
    }
    this.expecting = true;
    return true;
  }

  /** Waits a moment for one small batch, and puts it in the inbox as `poll` does. Returns the bytes there, or 0. */
  receive(): number {
    this.expecting = false;
    const polls = ((REPLY_POLLS / this.#connections.length) | 0) + 1;
    if (!this.#waitPolicy.spinUntil(this, polls) || this.#found > MOST_SLOT_BYTES) return 0;
    const { worldPe, incoming } = this.#connections[this.#current];
    const bytes = this.#found;
    this.#inbox[0] = worldPe;
    this.#inbox[1] = bytes;
    incoming.pop(bytes, this.#inbox, 2);
    return 8 + ((bytes + 7) & ~7);
  }

  /** Polls each ring once, starting after the last one that had a frame, so that no peer starves another. */
  isReady(): boolean {
    const connections = this.#connections;
    for (let left = connections.length; left > 0; left--) {
      if (++this.#current === connections.length) this.#current = 0;
      this.#found = connections[this.#current].incoming.peek();
      if (this.#found !== EMPTY) return true;
    }
    return false;
  }

  #connect(worldPe: number): Connection | undefined {
    const peers = this.#peers;
    if (!peers) return undefined;
    const [outgoing, incoming] = [peers.ring(this.#pe, worldPe), peers.ring(worldPe, this.#pe)];
    const connection = { worldPe, outgoing, incoming, armed: peers.control(worldPe).subarray(ARMED_AT >> 2) };
    this.#byWorldPe[worldPe] = connection;
    this.#connections.push(connection);
    return connection;
  }
}
