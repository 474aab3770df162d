import type { Elements, ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";

const MOST_BYTES = 2 ** 32;
/** The bytes that a team's small parts may take together, and at the least, that each may take. */
const SMALL_BYTES = 16 << 10;
const SMALL_PART_BYTES = 64;

/** What a team reuses to send and receive parts. */
export class Buffers {
  /** Its size decides which parts travel with the header, so it depends on the team's size alone. */
  readonly inbox: Uint8Array;
  readonly outbox: Uint8Array;
  /** `outgoing`, then `incoming`, then `room`. */
  readonly lengths: Float64Array;
  /** The bytes for each member. A part that is the only one has the first. */
  readonly outgoing: Float64Array;
  readonly incoming: Float64Array;

  constructor(size: number) {
    this.inbox = new Uint8Array(Math.max(SMALL_BYTES, SMALL_PART_BYTES * size));
    this.outbox = new Uint8Array(this.inbox.length);
    this.lengths = new Float64Array(2 * size + 1);
    this.outgoing = this.lengths.subarray(0, size);
    this.incoming = this.lengths.subarray(size, 2 * size);
  }

  get incomingBytes(): number {
    let total = 0;
    for (let pe = 0; pe < this.incoming.length; pe++) total += this.incoming[pe];
    return total;
  }

  /** The most bytes that this member can take. */
  set room(bytes: number) {
    this.lengths[this.lengths.length - 1] = bytes;
  }
}

/** The bytes are not cleared, as the caller fills them all. */
export function allocate(bytes: number): Uint8Array {
  if (bytes > MOST_BYTES) {
    throw new DistributedError("tensor", `the parts come to ${formatBytes(bytes)}, but an array holds at most 4 GiB`);
  }
  try {
    return new Uint8Array(Buffer.allocUnsafeSlow(bytes).buffer, 0, bytes);
  } catch (cause) {
    throw new DistributedError("runtime", `there is no memory for a result of ${formatBytes(bytes)}`, { cause });
  }
}

/** For a result that will be filled. Clearing is quicker for a small one, and skipping that for a large one. */
export function newArray(type: ElementType, length: number): Elements {
  const bytes = length * type.width;
  return bytes < SMALL_BYTES ? new type.Array(length) : new type.Array(allocate(bytes).buffer, 0, length);
}
