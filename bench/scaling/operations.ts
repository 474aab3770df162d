// The cost model: what the busiest PE sends or reads in each operation, when every pair of PEs goes through libfabric.
import { Region, type World } from "phyllo";
import { KiB, MiB } from "../harness/row.ts";

export interface Traffic {
  frames: number;
  bytes: number;
}

/** Rounds are exchanges that must follow one another. */
export type Cost = Traffic & { rounds: number };

export interface Operation {
  name: string;
  /** Sets up, and gives the call to count. */
  prepare(world: World): () => Promise<unknown>;
  model(pes: number): Cost;
  /** Set if the model is only an upper bound. */
  isBound?: boolean;
}

const FRAME = 64 * KiB;
const SIGNATURE = 16;
const PIECE = 512 * KiB;
/** Names the source, target and length of a part. */
const LABEL = 16;
/** Where a PE's part of a region lies, and its key. */
const DESCRIPTION = 44;
/** Up to this many PEs, all get every part of a small alltoall. */
const UNROUTED = 4;

const total = (...costs: Cost[]): Cost => ({
  rounds: costs.reduce((sum, { rounds }) => sum + rounds, 0),
  frames: costs.reduce((sum, { frames }) => sum + frames, 0),
  bytes: costs.reduce((sum, { bytes }) => sum + bytes, 0),
});

const inFrames = (bytes: number): Cost => ({ rounds: 1, frames: Math.ceil(bytes / FRAME), bytes });

/** Each side writes a large block in pieces. No partner gets more than two here, so all go to pre-posted buffers. */
const swapBlocks = (bytes: number): Cost =>
  bytes <= FRAME ? inFrames(bytes) : { rounds: 1, frames: Math.ceil(bytes / PIECE), bytes };

/** One exchange at each level of the tree, from the bottom up, of `bytesAt(level)`. */
function eachLevel(pes: number, bytesAt: (level: number) => number, exchange = inFrames): Cost {
  return total(...Array.from({ length: Math.ceil(Math.log2(pes)) }, (_, level) => exchange(bytesAt(level))));
}

const agree = (pes: number, payload = 0) => eachLevel(pes, () => SIGNATURE + payload);
/** A round of termination detection sums two f64s. */
const barrier = (pes: number) => agree(pes, 16);
const gatherAll = (pes: number, part: number) => eachLevel(pes, (level) => SIGNATURE + (LABEL + part) * 2 ** level);
/** A reduce-scatter, or the allgather that mirrors it. */
const halve = (pes: number, bytes: number) => eachLevel(pes, (level) => bytes / 2 ** (level + 1), swapBlocks);
const allreduce = (pes: number, bytes: number) => total(agree(pes), halve(pes, bytes), halve(pes, bytes));

/** A small part from each PE to each, of which half cross at every level. */
function route(pes: number, part: number): Cost {
  if (pes <= UNROUTED) return eachLevel(pes, (level) => SIGNATURE + (LABEL + part) * pes * 2 ** level);
  return total(
    agree(pes),
    eachLevel(pes, () => ((LABEL + part) * pes) / 2),
  );
}

/** A part straight to each PE. Pieces shrink as senders multiply, and all but the first two then wait for credit. */
function direct(pes: number, part: number): Cost {
  const pieces = Math.ceil(part / Math.min(2 ** Math.floor(Math.log2(Math.max((2 * MiB) / pes, KiB))), FRAME));
  const credits = Math.max(pieces - 2, 0);
  return { rounds: 1 + credits, frames: (pes - 1) * (pieces + credits), bytes: (pes - 1) * part };
}

const vector = new Float32Array(MiB / 4);
/** A region that became garbage would send the notices of its release during a later count. */
const regions: unknown[] = [];

export const operations: Operation[] = [
  { name: "barrier", prepare: (world) => () => world.barrier(), model: barrier },
  { name: "allreduce, 8 B", prepare: (world) => () => world.allreduce(1), model: (pes) => agree(pes, 8) },
  { name: "allreduce, 1 MiB", prepare: (world) => () => world.allreduce(vector), model: (pes) => allreduce(pes, MiB) },
  {
    name: "broadcastInto, 1 MiB (a bound)",
    prepare: (world) => () => world.broadcastInto(vector, 0),
    model: (pes) => allreduce(pes, MiB),
    isBound: true,
  },
  {
    name: "reduceScatter, 1 MiB",
    prepare: (world) => () => world.reduceScatter(vector),
    model: (pes) => total(agree(pes), halve(pes, MiB)),
  },
  {
    name: "scan, 1 MiB",
    prepare: (world) => () => world.scan(vector),
    model: (pes) =>
      total(
        agree(pes),
        eachLevel(pes, () => MiB, swapBlocks),
      ),
  },
  {
    name: "allgather, 8 B a PE",
    prepare: (world) => () => world.allgatherFlat(new Uint8Array(8)),
    model: (pes) => gatherAll(pes, 8),
  },
  {
    name: "alltoall, 8 B a pair",
    prepare: (world) => () => world.alltoallFlat(new Uint8Array(8 * world.size)),
    model: (pes) => route(pes, 8),
  },
  {
    name: "alltoall, 32 KiB a pair",
    prepare: (world) => () => world.alltoallFlat(new Uint8Array(32 * KiB * world.size)),
    model: (pes) => total(route(pes, 0), agree(pes), direct(pes, 32 * KiB)),
  },
  {
    name: "Region.create",
    prepare: (world) => async () => regions.push(await Region.create(world, "u8", 8)),
    model: (pes) => total(agree(pes), gatherAll(pes, DESCRIPTION), barrier(pes)),
  },
];
