import { native } from "../native/index.ts";

// Byte offsets in the exchange area, which begins with the registers.
const WORDS_AT = 128;
const SMALL_BATCH_AT = 160;
export const INBOX_AT = 384;

// The u32s at WORDS_AT.
const POLL_MODE = 0;
const POLLED = 1;
const TARGET = 2;
const LENGTH = 3;
const BACKLOG_KIB = 4;

/** Modes of `poll`: take messages, and wait briefly for something to happen. */
export const RECEIVE = 1;
export const WAIT = 2;

/** The progress engine's native calls. Their arguments and results go through shared memory, which halves their cost. */
export class Exchange {
  readonly buffer: ArrayBuffer = native.exchangeArea();
  readonly #words = new Uint32Array(this.buffer, WORDS_AT, BACKLOG_KIB + 1);
  readonly #smallBatch = new Int32Array(this.buffer, SMALL_BATCH_AT, (INBOX_AT - SMALL_BATCH_AT) / 4);

  /** Bytes of messages that waited for credit after the last `submit`, rounded up. */
  get backlog(): number {
    return this.#words[BACKLOG_KIB] * 1024;
  }

  /** Makes progress. Returns the bytes now in the inbox, a multiple of 8, plus 1 if anything else has happened. */
  poll(mode: number): number {
    this.#words[POLL_MODE] = mode;
    native.poll();
    return this.#words[POLLED];
  }

  /** Sends the first `length` bytes on the message channel. `words` is the same memory, if `length` is whole words. */
  submit(worldPe: number, bytes: Uint8Array, length: number, words?: Int32Array): void {
    const small = this.#smallBatch;
    if (words === undefined || length > 4 * small.length) return void native.submit(worldPe, bytes, length);
    for (let index = 0; index < length >>> 2; index++) small[index] = words[index];
    this.#words[TARGET] = worldPe;
    this.#words[LENGTH] = length;
    native.submitSmall();
  }
}
