// Frames that fit in their slot, on a ring of `transport/mapped/ring.rs`. Offsets here count i32s.
const CONSUMED = 0;
const WRITTEN = 32;
const CREDIT = 34;
const SLOTS_AT = 64;
const SLOTS = 256;
const SLOT = 16;
const BODY = 4;
const LENGTH_BITS = 17;

export const MOST_SLOT_BYTES = 4 * (SLOT - BODY);
export const EMPTY = -1;

const slotOf = (count: number): number => SLOTS_AT + (count & (SLOTS - 1)) * SLOT;
const stampOf = (count: number): number => (count + 1) << LENGTH_BITS;

/** One end of a ring, for as long as native code leaves that end alone. */
export class Ring {
  readonly #words: Int32Array;

  constructor(buffer: ArrayBuffer) {
    this.#words = new Int32Array(buffer);
  }

  /** `bytes` is a multiple of 4. False, with nothing written, while the ring is full. */
  push(body: Int32Array, bytes: number): boolean {
    const words = this.#words;
    const written = words[WRITTEN];
    if (((written - words[CREDIT]) | 0) >= SLOTS) {
      words[CREDIT] = Atomics.load(words, CONSUMED);
      if (((written - words[CREDIT]) | 0) >= SLOTS) return false;
    }
    const slot = slotOf(written);
    for (let index = 0; index < bytes >>> 2; index++) words[slot + BODY + index] = body[index];
    words[WRITTEN] = written + 1;
    Atomics.store(words, slot, stampOf(written) | bytes);
    return true;
  }

  /** The bytes of the next frame, or EMPTY. */
  peek(): number {
    const words = this.#words;
    const consumed = words[CONSUMED];
    const bytes = Atomics.load(words, slotOf(consumed)) ^ stampOf(consumed);
    return bytes >>> LENGTH_BITS === 0 ? bytes : EMPTY;
  }

  /** Moves the next frame to `target`. `bytes` is what `peek` gave, and at most MOST_SLOT_BYTES. */
  pop(bytes: number, target: Int32Array, at: number): void {
    const words = this.#words;
    const consumed = words[CONSUMED];
    const body = slotOf(consumed) + BODY;
    for (let index = 0; index < (bytes + 3) >>> 2; index++) target[at + index] = words[body + index];
    Atomics.store(words, CONSUMED, consumed + 1);
  }
}
