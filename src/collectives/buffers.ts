import type { Elements, ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import { native } from "../native/index.ts";

const MOST_BYTES = 2 ** 32;
/** Below this, clearing a new array is quicker than getting memory that is not cleared. */
const FEWEST_UNCLEARED_BYTES = 16 << 10;

/** What a team reuses to send and receive parts. */
export class Buffers {
  /** Receives the parts that are small enough to travel with the signature. */
  readonly inbox: Uint8Array;
  readonly outbox: Uint8Array;
  /** `outgoing`, then `incoming`, then `room`. */
  readonly lengths: Float64Array;
  /** The bytes for each member. If there is a single part, the first entry is its length. */
  readonly outgoing: Float64Array;
  readonly incoming: Float64Array;

  constructor(size: number) {
    this.inbox = new Uint8Array(native.collectiveInboxBytes(size));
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

  /** The most bytes that this member can receive. */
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

/** For a result that will be filled. */
export function newArray(type: ElementType, length: number): Elements {
  const bytes = length * type.width;
  return bytes < FEWEST_UNCLEARED_BYTES ? new type.Array(length) : new type.Array(allocate(bytes).buffer, 0, length);
}
