import type { Arrivals, Marker, Ticket } from "./channel.ts";
import { NO_CALL } from "./wire.ts";

/** A run stops taking messages at this size, so that the memory of those that have started soon goes. */
const MOST_BYTES = 64 << 10;
/** Roughly what the objects of a run take. */
const OVERHEAD_BYTES = 320;
const HEAD_BYTES = 8;

/** A message's arguments, as numbers or still encoded. */
export type Payload = Float64Array | Uint8Array;

/**
 * Messages that wait to start: one call, or consecutive sends by one route. They are packed, since an object for each
 * would take twenty times the bytes of a small one.
 */
export class HeldRun implements Ticket {
  /** The waits for its handlers to settle, and those for them only to start. */
  markers: Marker[] | undefined;
  readonly flushes: Marker[] = [];
  /** Whether its sends start whatever the throttle says. */
  urgent = false;
  /** Each message is an f64 of its length in bytes, negated for encoded ones, and then the payload in whole words. */
  #words = new Float64Array(0);
  #start = 0;
  #end = 0;

  constructor(
    readonly from: Arrivals,
    readonly call: number,
  ) {}

  get empty(): boolean {
    return this.#start === this.#end;
  }

  /** The memory that it takes. */
  get bytes(): number {
    return OVERHEAD_BYTES + this.#words.byteLength;
  }

  /** Whether a message may join it. A marker waits only for what came before it. */
  accepts(from: Arrivals, call: number, payload: Payload): boolean {
    const open = this.call === NO_CALL && !this.markers && this.flushes.length === 0 && !this.urgent;
    return open && from === this.from && call === NO_CALL && 8 * this.#end + payload.byteLength <= MOST_BYTES;
  }

  /** Copies the payload. */
  push(payload: Payload): void {
    const at = this.#end;
    this.#end += Math.ceil((HEAD_BYTES + payload.byteLength) / 8);
    if (this.#end > this.#words.length) {
      const grown = new Float64Array(Math.max(this.#end, 2 * this.#words.length));
      grown.set(this.#words);
      this.#words = grown;
    }
    const encoded = payload instanceof Uint8Array;
    this.#words[at] = encoded ? -payload.length : payload.byteLength;
    if (encoded) new Uint8Array(this.#words.buffer, 8 * at + HEAD_BYTES).set(payload);
    else this.#words.set(payload, at + 1);
  }

  shift(): number[] | Uint8Array {
    const first = this.#start + 1;
    const length = this.#words[this.#start];
    this.#start = first + Math.ceil(Math.abs(length) / 8);
    if (length < 0) return new Uint8Array(this.#words.buffer, 8 * first, -length);
    return Array.from(this.#words.subarray(first, this.#start));
  }
}
