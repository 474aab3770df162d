// JavaScript's end of a single-producer, single-consumer ring (`transport/shm/ring.rs`), for frames that fit in a slot.
//
// Every word that Rust treats as an AtomicU32 is accessed through `Atomics`, at the same size. Only a frame's body is
// written and read plainly: the store of its stamp publishes it, and the store of the consumed count hands its slot back.
import {
  BODY_AT,
  CONSUMED_AT,
  CREDIT_AT,
  LENGTH_BITS,
  LINE,
  SLOTS,
  SLOTS_AT,
  WRITTEN_AT,
} from "../base/generated/ring.ts";

// These count i32s.
const CONSUMED = CONSUMED_AT >> 2;
const WRITTEN = WRITTEN_AT >> 2;
const CREDIT = CREDIT_AT >> 2;
const BODY = BODY_AT >> 2;

export const MOST_SLOT_BYTES = LINE - BODY_AT;
export const EMPTY = -1;

const slotOf = (count: number): number => (SLOTS_AT + (count & (SLOTS - 1)) * LINE) >> 2;
const stampOf = (count: number): number => (count + 1) << LENGTH_BITS;

/** Native code uses the same end, but never at the same time. */
export class Ring {
  readonly #words: Int32Array;

  constructor(buffer: ArrayBuffer) {
    this.#words = new Int32Array(buffer);
  }

  /** `bytes` is a multiple of 4. False, with nothing written, while the ring is full. */
  push(body: Int32Array, bytes: number): boolean {
    const words = this.#words;
    const written = Atomics.load(words, WRITTEN);
    if (((written - Atomics.load(words, CREDIT)) | 0) >= SLOTS && !this.#renewCredit(written)) return false;
    const slot = slotOf(written);
    for (let index = 0; index < bytes >>> 2; index++) words[slot + BODY + index] = body[index];
    // The stamp comes first. Each of these stores is a full fence, during which the reader would take the slot's line back.
    Atomics.store(words, slot, stampOf(written) | bytes);
    Atomics.store(words, WRITTEN, written + 1);
    return true;
  }

  /** True if the reader has freed a slot. */
  #renewCredit(written: number): boolean {
    const consumed = Atomics.load(this.#words, CONSUMED);
    Atomics.store(this.#words, CREDIT, consumed);
    return ((written - consumed) | 0) < SLOTS;
  }

  /** The bytes of the next frame, or EMPTY. */
  peek(): number {
    const words = this.#words;
    const consumed = Atomics.load(words, CONSUMED);
    const bytes = Atomics.load(words, slotOf(consumed)) ^ stampOf(consumed);
    return bytes >>> LENGTH_BITS === 0 ? bytes : EMPTY;
  }

  /** Moves the next frame to `target`. `bytes` is what `peek` gave, and at most MOST_SLOT_BYTES. */
  pop(bytes: number, target: Int32Array, at: number): void {
    const words = this.#words;
    const consumed = Atomics.load(words, CONSUMED);
    const body = slotOf(consumed) + BODY;
    for (let index = 0; index < (bytes + 3) >>> 2; index++) target[at + index] = words[body + index];
    Atomics.store(words, CONSUMED, consumed + 1);
  }
}
