const SLOTS = 256;

/**
 * A direct-mapped cache from short runs of bytes to what they decode to. Keys and strings repeat from message to
 * message, and comparing their bytes costs less than decoding them again.
 */
export class DecodeCache<T> {
  readonly #read: (bytes: Uint8Array, start: number, end: number) => T;
  readonly #longest: number;
  readonly #bytes: Uint8Array;
  readonly #lengths = new Int32Array(SLOTS);
  readonly #values: T[] = new Array(SLOTS).fill(undefined);

  constructor(longest: number, read: (bytes: Uint8Array, start: number, end: number) => T) {
    this.#read = read;
    this.#longest = longest;
    this.#bytes = new Uint8Array(SLOTS * longest);
  }

  /** Returns what `read` would. The caller must have checked the range, and must not change the result. */
  get(bytes: Uint8Array, at: number, length: number): T {
    if (length === 0 || length > this.#longest) return this.#read(bytes, at, at + length);
    const slot = (length + 7 * bytes[at] + 29 * bytes[at + (length >> 1)] + 61 * bytes[at + length - 1]) & (SLOTS - 1);
    const kept = this.#bytes;
    const first = slot * this.#longest;
    let same = 0;
    if (this.#lengths[slot] === length) while (same < length && kept[first + same] === bytes[at + same]) same++;
    if (same < length) {
      this.#values[slot] = this.#read(bytes, at, at + length);
      this.#lengths[slot] = length;
      for (let i = same; i < length; i++) kept[first + i] = bytes[at + i];
    }
    return this.#values[slot];
  }
}
