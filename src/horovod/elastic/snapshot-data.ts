// The raw bytes of a snapshot: where each array's lie, and how views of one buffer come back as views of one buffer.

/** The widest element, to which the start of a shared buffer is aligned so that every view stays aligned. */
const ALIGNMENT = 8;
/** The most that one ArrayBuffer holds. */
export const MAX_BUFFER_BYTES: number = 2 ** 32;

/** Where an array's bytes are. The last three fields are only for an array that shares its buffer with another. */
export interface Placement {
  /** Where they start in the snapshot's data. */
  offset: number;
  bytes: number;
  /** The shared buffer's number. */
  buffer?: number;
  bufferBytes?: number;
  /** The array's `byteOffset` in that buffer. */
  start?: number;
}

export interface View {
  readonly byteOffset: number;
  readonly placement: Placement;
}

/** Fills in each view's placement, and returns the data in pieces. Bytes that several views cover appear once. */
export function layOut(viewsByBuffer: Map<ArrayBufferLike, View[]>): Uint8Array[] {
  const pieces: Uint8Array[] = [];
  let [length, sharedBuffers] = [0, 0];
  for (const [buffer, views] of viewsByBuffer) {
    views.sort((a, b) => a.byteOffset - b.byteOffset);
    let covered = 0;
    for (const { byteOffset, placement } of views) {
      const [from, to] = [Math.max(byteOffset, covered), byteOffset + placement.bytes];
      placement.offset = length - (from - byteOffset);
      if (to < from) continue;
      pieces.push(new Uint8Array(buffer, from, to - from));
      length += to - from;
      covered = to;
    }
    if (views.length === 1) continue;
    const base = views[0].byteOffset - (views[0].byteOffset % ALIGNMENT);
    const shared = { buffer: sharedBuffers++, bufferBytes: covered - base };
    for (const { byteOffset, placement } of views) Object.assign(placement, shared, { start: byteOffset - base });
  }
  return pieces;
}

/** Copies arrays out of a snapshot's data. It checks each placement, as the snapshot may come from a file. */
export class DataReader {
  readonly #data: Uint8Array;
  /** By number: each shared buffer, and the size of its largest view so far. */
  readonly #shared = new Map<number | undefined, { buffer: ArrayBuffer; largest: number }>();
  /** No two buffers hold the same bytes of the data, which bounds the memory that a damaged snapshot can fill. */
  #unclaimedBytes: number;

  constructor(data: Uint8Array) {
    this.#data = data;
    this.#unclaimedBytes = data.length;
  }

  /** The buffer that holds the array, from `start` on. */
  read({ offset, bytes, buffer: number, bufferBytes = bytes, start = 0 }: Placement): ArrayBuffer {
    const earlier = this.#shared.get(number);
    const counted = isCount(offset) && isCount(bytes) && isCount(bufferBytes) && isCount(start);
    const size = earlier?.buffer.byteLength ?? (number === undefined ? bytes : bufferBytes);
    this.#unclaimedBytes -= Math.max(bytes - (earlier?.largest ?? 0), 0);
    const inside = offset + bytes <= this.#data.length && start + bytes <= size && size <= MAX_BUFFER_BYTES;
    if (!counted || !inside || this.#unclaimedBytes < 0) throw new Error("an array lies outside its data");
    const buffer = earlier?.buffer ?? new ArrayBuffer(size);
    if (number !== undefined) this.#shared.set(number, { buffer, largest: Math.max(bytes, earlier?.largest ?? 0) });
    new Uint8Array(buffer).set(this.#data.subarray(offset, offset + bytes), start);
    return buffer;
  }
}

const isCount = (value: number): boolean => Number.isSafeInteger(value) && value >= 0;
