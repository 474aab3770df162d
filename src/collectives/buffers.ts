/** The bytes that a team's small parts may take together, and at the least, that each may take. */
const SMALL_BYTES = 16 << 10;
const SMALL_PART_BYTES = 64;

/** What a team reuses to send and receive parts. */
export class Buffers {
  /** Its size decides which parts travel with the header, so it depends on the team's size alone. */
  readonly inbox: Uint8Array;
  readonly outbox: Uint8Array;
  /** `outgoing`, then `incoming`. */
  readonly lengths: Float64Array;
  /** The bytes for each member. A part that is the only one has the first. */
  readonly outgoing: Float64Array;
  readonly incoming: Float64Array;

  constructor(size: number) {
    this.inbox = new Uint8Array(Math.max(SMALL_BYTES, SMALL_PART_BYTES * size));
    this.outbox = new Uint8Array(this.inbox.length);
    this.lengths = new Float64Array(2 * size);
    this.outgoing = this.lengths.subarray(0, size);
    this.incoming = this.lengths.subarray(size);
  }
}
