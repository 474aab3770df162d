// Counts the forward-strand k-mers of a genome into one array that all the PEs share.
//   phyllo run -n 4 examples/kmer-count.ts genome.fna.gz -k 12 [--json]
import { parseArgs } from "node:util";
import { AtomicArray, init } from "phyllo";
import { BREAK, readBases } from "./fasta.ts";

const BATCH = 2 ** 22;

const world = await init();
const { k, json, bases } = await readInput();

const counts = await AtomicArray.create(world, "u32", 4 ** k);
for (let at = 0; at < bases.length; at += BATCH) {
  await counts.batchAdd(kmersOf(bases.subarray(at, at + BATCH + k - 1), k), 1);
}
await world.barrier();

const mine = summarize(counts.local);
const result = {
  total: await world.allreduce(mine.total),
  distinct: await world.allreduce(mine.distinct),
  unique: await world.allreduce(mine.unique),
  maxCount: await world.allreduce(mine.maxCount, "max"),
};
if (world.pe === 0 && json) console.log(JSON.stringify(result));
else if (world.pe === 0) for (const [name, value] of Object.entries(result)) console.log(name.padEnd(9), `${value}`);

/** Each k-mer is packed at two bits a base, and that number is its index in the table of counts. */
function kmersOf(bases: Uint8Array, k: number): Uint32Array {
  const kmers = new Uint32Array(bases.length);
  let found = 0;
  for (let i = 0, kmer = 0, run = 0; i < bases.length; i++) {
    kmer = ((kmer << 2) | bases[i]) & ((1 << (2 * k)) - 1);
    run = bases[i] === BREAK ? 0 : run + 1;
    if (run >= k) kmers[found++] = kmer;
  }
  return kmers.subarray(0, found);
}

function summarize(part: Uint32Array) {
  let [total, distinct, unique, maxCount] = [0, 0, 0, 0];
  for (let i = 0; i < part.length; i++) {
    total += part[i];
    distinct += Number(part[i] > 0);
    unique += Number(part[i] === 1);
    maxCount = Math.max(maxCount, part[i]);
  }
  return { total, distinct, unique, maxCount };
}

async function readInput() {
  try {
    const options = { k: { type: "string", short: "k", default: "12" }, json: { type: "boolean" } } as const;
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const k = Number(values.k);
    if (positionals.length !== 1) throw new Error("usage: kmer-count.ts FILE -k K [--json]");
    if (!Number.isInteger(k) || k < 1 || k > 14) throw new Error(`K must be from 1 to 14, not ${values.k}`);
    return { k, json: values.json, bases: readBases(positionals[0], world.pe, world.size, k - 1) };
  } catch (error) {
    return world.abort((error as Error).message, 1);
  }
}
