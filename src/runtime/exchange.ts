import {
  EXCHANGE_BACKLOG_KIB,
  EXCHANGE_LENGTH,
  EXCHANGE_POLL_MODE,
  EXCHANGE_POLLED,
  EXCHANGE_TARGET,
  INBOX_AT,
  SMALL_BATCH_AT,
  WORDS_AT,
} from "../base/generated/exchange.ts";
import { native } from "../native/index.ts";

/** The progress engine's native calls. Their arguments and results go through the exchange area, which halves their cost. */
export class Exchange {
  readonly buffer: ArrayBuffer = native.exchangeArea();
  readonly #words = new Uint32Array(this.buffer, WORDS_AT, (SMALL_BATCH_AT - WORDS_AT) / 4);
  readonly #smallBatch = new Int32Array(this.buffer, SMALL_BATCH_AT, (INBOX_AT - SMALL_BATCH_AT) / 4);

  constructor() {
    // An earlier world of this process used the same area.
    this.#words.fill(0);
  }

  /** Bytes of messages that waited for credit after the last `submit`, rounded up. */
  get backlog(): number {
    return this.#words[EXCHANGE_BACKLOG_KIB] * 1024;
  }

  /** Makes progress. Returns the bytes now in the inbox, a multiple of 8, plus 1 if anything else has happened. */
  poll(mode: number): number {
    this.#words[EXCHANGE_POLL_MODE] = mode;
    native.poll();
    return this.#words[EXCHANGE_POLLED];
  }

  /** Sends the first `length` bytes on the message channel. `words` is the same memory, if `length` is whole words. */
  submit(worldPe: number, bytes: Uint8Array, length: number, words?: Int32Array): void {
    const small = this.#smallBatch;
    if (words === undefined || length > 4 * small.length) return void native.submit(worldPe, bytes, length);
    for (let index = 0; index < length >>> 2; index++) small[index] = words[index];
    this.#words[EXCHANGE_TARGET] = worldPe;
    this.#words[EXCHANGE_LENGTH] = length;
    native.submitSmall();
  }
}
