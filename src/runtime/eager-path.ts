import { native } from "../native/index.ts";
import { INBOX_AT } from "./exchange.ts";
import { EMPTY, MOST_SLOT_BYTES, type Ring } from "./ring.ts";
import type { Runtime } from "./runtime.ts";

/** About two microseconds, in all the rings together. */
const LOOKS = 1024;

interface Line {
  readonly worldPe: number;
  readonly outgoing: Ring;
  readonly incoming: Ring;
  readonly armed: Int32Array;
}

/**
 * The smallest batches of messages, straight to and from the local peers' rings. A request and its reply otherwise take
 * four native calls, which cost more than the rest of the trip.
 */
export class EagerPath {
  /** What native code has not counted, having gone this way to other PEs. */
  framesSent = 0;
  bytesSent = 0;
  /** Whether a small batch has just left, so that an answer is likely. */
  expecting = false;
  readonly #runtime: Runtime;
  readonly #inbox: Int32Array;
  /** By world PE. */
  readonly #lines: (Line | undefined)[];
  readonly #open: Line[] = [];
  #next = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#inbox = new Int32Array(runtime.exchange.buffer, INBOX_AT);
    this.#lines = new Array(runtime.size).fill(undefined);
  }

  /** False if the caller must send the batch natively. */
  send(worldPe: number, words: Int32Array, bytes: number): boolean {
    const runtime = this.#runtime;
    // Frames in the backlog come first, and the progress thread may be writing them now.
    if (bytes > MOST_SLOT_BYTES || runtime.exchange.backlog > 0 || runtime.ended) return false;
    const line = this.#lines[worldPe] ?? this.#connect(worldPe);
    if (!line?.outgoing.push(words, bytes)) return false;
    if (Atomics.load(line.armed, 0) !== 0) native.rouse(worldPe);
    if (worldPe !== runtime.pe) {
      this.framesSent++;
      this.bytesSent += bytes;
    }
    this.expecting = true;
    return true;
  }

  /** Waits a moment for one small batch, and puts it in the inbox as `poll` does. Returns the bytes there, or 0. */
  receive(): number {
    const open = this.#open;
    this.expecting = false;
    for (let looks = this.#runtime.oversubscribed ? open.length : LOOKS; looks > 0; looks--) {
      const { incoming, worldPe } = open[this.#next];
      if (++this.#next === open.length) this.#next = 0;
      const bytes = incoming.peek();
      if (bytes === EMPTY) continue;
      if (bytes > MOST_SLOT_BYTES) break;
      this.#inbox[0] = worldPe;
      this.#inbox[1] = bytes;
      incoming.pop(bytes, this.#inbox, 2);
      return 8 + ((bytes + 7) & ~7);
    }
    return 0;
  }

  #connect(worldPe: number): Line | undefined {
    const { pe, localPeers, usesFabric, tracer } = this.#runtime;
    // The fabric makes no progress while JavaScript spins, and a trace must see each wait.
    if (usesFabric || tracer) return undefined;
    const [outgoing, incoming] = [localPeers.ring(pe, worldPe), localPeers.ring(worldPe, pe)];
    const line = { worldPe, outgoing, incoming, armed: localPeers.control(worldPe).armed };
    this.#lines[worldPe] = line;
    this.#open.push(line);
    return line;
  }
}
