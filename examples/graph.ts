// Breadth-first search and triangle counting on an undirected graph. Loops and repeated edges are dropped.
//
//   phyllo run -n 4 examples/graph.ts FILE [--source VERTEX] [--json]
import { parseArgs } from "node:util";
import { AtomicArray, init } from "phyllo";
import { readEdgeList } from "./edge-list.ts";

const UNSEEN = -1;

const { values: flags, positionals } = parseArgs({
  options: { source: { type: "string" }, json: { type: "boolean" } },
  allowPositionals: true,
});
const world = await init();

/** Reads the graph. Each edge gives two keys, one for each direction, of the form `from * vertices + to`. */
async function read(path: string) {
  const { ends, names } = await readEdgeList(path);
  if (names.length > 2 ** 26) throw new Error("it has more than 2^26 vertices");
  const source = flags.source === undefined ? names.reduce((a, b) => Math.min(a, b)) : Number(flags.source);
  if (!names.includes(source)) throw new Error(`it has no vertex ${flags.source} to start from`);
  const keys = Float64Array.from(ends, (from, at) => from * names.length + ends[at ^ 1]);
  return { keys, facts: { vertices: names.length, arcs: keys.length, source, start: names.indexOf(source) } };
}

if (positionals.length !== 1) world.abort("usage: graph.ts FILE [--source VERTEX] [--json]", 2);
const [path] = positionals;
const input = world.pe === 0 ? await read(path).catch((error) => world.abort(`${path}: ${error.message}`)) : undefined;
const { vertices, arcs, source, start } = await world.broadcast(input?.facts, 0);

// Build the CSR form: the sorted keys are the adjacency lists, and a scan of the degrees gives where each begins.
const keys = await AtomicArray.create(world, "f64", arcs);
if (input) await keys.put(0, input.keys);
await keys.sort();
const tail = (key: number): number => Math.floor(key / vertices);
const distinct = keys
  .distIter()
  .filter((key, at) => tail(key) !== key % vertices && (at === 0 || key !== keys.loadSync(at - 1)));
const offsets = await AtomicArray.create(world, "u32", vertices + 1);
await distinct.forEach((key) => {
  offsets.applyAdd(tail(key) + 1, 1);
});
await offsets.scan();
const heads = await (await distinct.map((key) => key % vertices).collect("u32")).intoReadOnly();
await keys.free();

async function neighbours(vertex: number): Promise<Uint32Array> {
  const [begin, end] = await Promise.all([offsets.load(vertex), offsets.load(vertex + 1)]);
  return heads.get(begin, end - begin);
}

// Level-synchronous search. A compare-and-exchange claims each new vertex once, and its owner visits it next round.
const depths = await AtomicArray.create(world, "i32", vertices, {
  distribution: "cyclic",
  fill: (vertex) => (vertex === start ? 0 : UNSEEN),
});
const levels = [1];
for (let frontier = world.pe === 0 ? [start] : []; ; ) {
  const visit = async (vertex: number): Promise<number[]> => {
    const around = await neighbours(vertex);
    const previous = await depths.batchCompareExchange(around, UNSEEN, levels.length);
    return [...around].filter((_, at) => previous[at] === UNSEEN);
  };
  const found = (await Promise.all(frontier.map(visit))).flat();
  const count = await world.allreduce(found.length);
  if (count === 0) break;
  levels.push(count);
  const shares = world.worldPes.map((): number[] => []);
  for (const vertex of found) shares[depths.owner(vertex)].push(vertex);
  frontier = (await world.alltoall(shares)).flat();
}

// The owner of a triangle's lowest vertex counts it.
let own = 0;
for (let lowest = world.pe; lowest < vertices; lowest += world.size) {
  const higher = (await neighbours(lowest)).filter((vertex) => vertex > lowest);
  const closing = new Set(higher);
  for (const [at, around] of (await Promise.all(Array.from(higher, neighbours))).entries()) {
    for (const vertex of around) if (vertex > higher[at] && closing.has(vertex)) own++;
  }
}
const triangles = await world.allreduce(own);

if (world.pe === 0) {
  const [edges, reached] = [heads.length / 2, levels.reduce((a, b) => a + b)];
  if (flags.json) console.log(JSON.stringify({ vertices, edges, triangles, source, reached, levels }));
  else {
    console.log(`${vertices} vertices, ${edges} edges, ${triangles} triangles`);
    console.log(`from vertex ${source}, ${reached} vertices are reached; by distance: ${levels.join(", ")}`);
  }
}
