import type { Binding } from "./local-handler.ts";
import type { Pending } from "./markers.ts";
import { NO_CALL } from "./wire.ts";

/** A run's memory is freed only when all its messages have started, so it stops growing at this size. */
const MAX_BYTES = 64 << 10;
/** Roughly what the objects of a run take. */
const OVERHEAD_BYTES = 512;
const HEAD_BYTES = 8;

/** A message's arguments, as numbers or still serialized. */
export type Payload = Float64Array | Uint8Array;

/**
 * Deferred messages: one call, or consecutive sends on one binding. They are packed, since an object for each
 * would take twenty times the bytes of a small one.
 */
export class DeferredRun {
  /** Whether its sends start whatever the throttle says. */
  forced = false;
  /** Each message is an f64 of its length in bytes, negated if it is serialized, then the payload in whole words. */
  #words = new Float64Array(0);
  #start = 0;
  #end = 0;

  constructor(
    readonly from: Binding,
    readonly call: number,
    readonly unstarted: Pending,
    readonly unsettled: Pending,
  ) {}

  get empty(): boolean {
    return this.#start === this.#end;
  }

  /** The memory that it takes. */
  get bytes(): number {
    return OVERHEAD_BYTES + this.#words.byteLength;
  }

  /** Whether a message may join it. */
  accepts(from: Binding, call: number, payload: Payload): boolean {
    const open = this.call === NO_CALL && !this.forced;
    return open && from === this.from && call === NO_CALL && 8 * this.#end + payload.byteLength <= MAX_BYTES;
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
    const serialized = payload instanceof Uint8Array;
    this.#words[at] = serialized ? -payload.length : payload.byteLength;
    if (serialized) new Uint8Array(this.#words.buffer, 8 * at + HEAD_BYTES).set(payload);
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
