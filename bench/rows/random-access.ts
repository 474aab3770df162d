// HPCC RandomAccess by its rules: four updates for each word of the table, from the prescribed sequence, with at most
// 1,024 pending on a PE. The rules allow 1% of the words to end up wrong; this allows none.
import { AtomicArray } from "phyllo";
import type { Kernel } from "../harness/row.ts";
import { checkEach } from "../harness/tools.ts";

const LOOK_AHEAD = 1024;

/**
 * HPCC's sequence of 64-bit values, in two 32-bit halves. Each is the previous one times x, modulo x⁶⁴ + x² + x + 1.
 */
class Sequence {
  low = 1;
  high = 0;

  advance(): void {
    const carry = this.high >> 31;
    this.high = (this.high << 1) | (this.low >>> 31);
    this.low = (this.low << 1) ^ (carry & 7);
  }
}

/** The size is the number of words in the whole table, a power of two. */
export const randomAccess: Kernel = async (world, size) => {
  const table = await AtomicArray.create(world, "u64", size, { distribution: "cyclic", fill: (index) => index });
  const { pe, size: pes } = world;
  const each = Math.floor((4 * size) / pes / LOOK_AHEAD) * LOOK_AHEAD;
  const indices = new Uint32Array(LOOK_AHEAD);
  const values = new BigUint64Array(LOOK_AHEAD);
  const halves = new Int32Array(values.buffer);
  let sequence: Sequence;

  const generate = () => {
    for (let i = 0; i < LOOK_AHEAD; i++) {
      sequence.advance();
      indices[i] = sequence.low & (size - 1);
      halves[2 * i] = sequence.low;
      halves[2 * i + 1] = sequence.high;
    }
  };
  return {
    operations: each,
    prepare() {
      sequence = new Sequence();
      for (let i = 0; i < each * pe; i++) sequence.advance();
    },
    async run() {
      for (let done = 0; done < each; done += LOOK_AHEAD) {
        generate();
        await table.batchXor(indices, values);
      }
      await world.barrier();
    },
    // XOR is its own inverse, so each PE applies all PEs' updates to its part again, which must restore the first
    // values.
    check() {
      const words = new Int32Array(table.local.buffer, table.local.byteOffset, 2 * table.local.length);
      const replay = new Sequence();
      for (let i = 0; i < each * pes; i++) {
        replay.advance();
        const index = replay.low & (size - 1);
        if (index % pes !== pe) continue;
        const at = (2 * (index - pe)) / pes;
        words[at] ^= replay.low;
        words[at + 1] ^= replay.high;
      }
      checkEach(words, (half) => (half & 1 ? 0 : (half >> 1) * pes + pe));
    },
    free: () => table.free(),
  };
};
