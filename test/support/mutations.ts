// Seeded mutation of valid inputs, for fuzzing the decoders of values and checkpoints.
import { byMatrix } from "./matrix.ts";

/** For a long run: multiplies the number of inputs, and changes the seeds. */
const SCALE = Number(process.env.PHYLLO_TEST_FUZZ ?? 1);

/** How many inputs to try. */
export const fuzzRounds = (narrow: number) => byMatrix(narrow, 5 * narrow) * SCALE;

export class Mutator {
  #state: number;

  constructor(seed: number) {
    this.#state = seed * SCALE;
  }

  /** A whole number below `limit`, by xorshift. */
  below(limit: number): number {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return (this.#state >>> 0) % limit;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }

  /** A copy with one to three edits. `tokens` are pieces that mean something to the decoder. */
  mutate(input: Uint8Array, tokens: readonly Uint8Array[]): Uint8Array {
    let bytes = input;
    for (let edits = 1 + this.below(3); edits > 0; edits--) {
      const [at, from] = [this.below(bytes.length + 1), this.below(bytes.length + 1)];
      const piece = this.pick([
        Uint8Array.of(this.below(256)),
        Uint8Array.of(bytes[at] ^ (1 << this.below(8))),
        this.pick(tokens),
        bytes.subarray(from, from + this.below(32)),
      ]);
      const removed = this.pick([piece.length, piece.length, 0, this.below(16)]);
      bytes = Buffer.concat([bytes.subarray(0, at), piece, bytes.subarray(at + removed)]);
    }
    return bytes;
  }
}

/** Runs `decode`, and throws if it took a second of CPU time or raised the peak of memory by 256 MiB. */
export async function withinBounds(decode: () => unknown): Promise<void> {
  const before = process.resourceUsage();
  await decode();
  const after = process.resourceUsage();
  const seconds = (after.userCPUTime - before.userCPUTime) / 1e6;
  const mebibytes = (after.maxRSS - before.maxRSS) / 1024;
  if (seconds > 1 || mebibytes > 256) throw new Error(`decoding took ${seconds} s and ${mebibytes} MiB`);
}
