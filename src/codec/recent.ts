const PLACES = 256;

/**
 * What some short runs of bytes were last read as. Keys and tags repeat from message to message, and comparing them
 * costs less than making them again.
 */
export class Recent<T> {
  readonly #read: (bytes: Uint8Array, start: number, end: number) => T;
  readonly #longest: number;
  readonly #bytes: Uint8Array;
  readonly #lengths = new Int32Array(PLACES);
  readonly #values: T[] = new Array(PLACES).fill(undefined);

  constructor(longest: number, read: (bytes: Uint8Array, start: number, end: number) => T) {
    this.#read = read;
    this.#longest = longest;
    this.#bytes = new Uint8Array(PLACES * longest);
  }

  /** What `read` gives. The caller has checked the range, and does not change the result. */
  get(bytes: Uint8Array, at: number, length: number): T {
    if (length === 0 || length > this.#longest) return this.#read(bytes, at, at + length);
    const place =
      (length + 7 * bytes[at] + 29 * bytes[at + (length >> 1)] + 61 * bytes[at + length - 1]) & (PLACES - 1);
    const kept = this.#bytes;
    const first = place * this.#longest;
    let same = 0;
    if (this.#lengths[place] === length) while (same < length && kept[first + same] === bytes[at + same]) same++;
    if (same < length) {
      this.#values[place] = this.#read(bytes, at, at + length);
      this.#lengths[place] = length;
      for (let i = same; i < length; i++) kept[first + i] = bytes[at + i];
    }
    return this.#values[place];
  }
}
