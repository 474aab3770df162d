// Never run. It must pass strict tsc against the declarations in types/.
import {
  type ActiveMessage,
  type AnyElements,
  AtomicArray,
  activeMessage,
  Darc,
  DistributedError,
  type DType,
  type Elements,
  GlobalRwDarc,
  type Input,
  init,
  LocalLockArray,
  OneSidedRegion,
  type ReadableArray,
  Region,
  TaskGroup,
  type Team,
  type Value,
  type WritableArray,
} from "phyllo";
import { init as initHorovod } from "phyllo/horovod";
import { initProcessGroup, StepCoordinator } from "phyllo/training";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** Compiles only if the value has exactly that type. */
declare function is<Wanted>(): <Got>(value: Got, ...mismatch: Same<Got, Wanted> extends true ? [] : [never]) => void;

const world = await init({ pes: 2, transport: "fabric", heapSize: 1 << 20, heapMode: "static", timeoutMs: 1 });
const group = await initProcessGroup({ backend: "phyllo", rank: 0, worldSize: 1 });
const teams: (Team | null)[] = [world, group, (await initHorovod()).team, await world.subteam({ start: 0, count: 1 })];

// Horovod takes tensors under an interface too.
interface Weights {
  layer: Float32Array;
}
declare const weights: Weights;
const hvd = await initHorovod();
await hvd.distributedOptimizer((gradients: Weights) => gradients.layer).step(weights);
await hvd.distributedOptimizer(({ layer }) => layer[0]).step({ layer: weights.layer });
await hvd.broadcastParameters(weights, 0);
await hvd.broadcastParameters([weights.layer], 0);
is<Weights>()(await hvd.groupedAllreduce("all", weights));
// @ts-expect-error A gradient has floats.
hvd.distributedOptimizer((gradients: { layer: Int32Array }) => gradients);
// @ts-expect-error A plain array is no tensor.
await hvd.broadcastParameters({ layer: [1] }, 0);

// Collectives.
is<number>()(await world.allreduce(1));
is<bigint | undefined>()(await world.reduce(1n, 0, "max"));
is<Float32Array<ArrayBuffer>>()(await world.scan(world.buffer("f32", 1), "sum", { exclusive: true }));
is<string>()(await world.broadcast(teams.length > 0 ? String(1) : undefined, 0));
is<{ pe: number }[] | undefined>()(await world.gather({ pe: world.pe }, 0));
for await (const batch of new StepCoordinator(group).epoch([1])) is<number>()(batch);

// Regions.
using wide = await Region.create(group, "u64", 1);
using floats = await Region.create(world, "f32", 1);
is<bigint>()(wide.fetchXorSync(0, 0, 1));
is<Float32Array<ArrayBuffer>>()(await floats.get(0, 0, new Float32Array(new SharedArrayBuffer(4))));
is<number>()(await OneSidedRegion.create(world, "i8", 1).clone().load(0));
await floats.putWithSignal(0, 0, floats.local, { region: await Region.create(world, "u32", 1), offset: 0, add: 1 });
// @ts-expect-error Floats have no bitwise operations.
floats.fetchAnd(0, 0, 1);
// @ts-expect-error The source has another element type.
floats.put(0, 0, new Int32Array(1));

// Arrays.
using counts = await AtomicArray.create(world, "u32", 1, { distribution: { blockSize: 2 }, fill: (index) => index });
is<Uint32Array<ArrayBuffer>>()(await counts.subarray(1).batchFetchAdd([0], 1));
is<AtomicArray<"f64">>()(await counts.distIter().map(Math.sqrt).collect("f64"));
is<number>()(await (await LocalLockArray.create(world, "i8", 1)).read((local) => local.length));
// @ts-expect-error It is read-only.
(await counts.intoReadOnly()).store(0, 1);

// Messages.
interface Tree {
  name: string;
  born?: Date;
  children: readonly Tree[];
}
const darc = await Darc.create(world, () => 1, { onDrop: (value) => value() });
const plant = activeMessage(world, "plant", async (tree: Tree, tags?: Map<string, Set<bigint>>) => tags ?? tree);
is<ActiveMessage<[tree: Tree, tags?: Map<string, Set<bigint>>], Tree | Map<string, Set<bigint>>>>()(plant);
const share = activeMessage(group, "share", (..._: [Team, typeof darc, Region<"f32">, AtomicArray<"u32">, Error]) => 1);
is<number[]>()(await share.callAll(world, darc, floats, counts, new DistributedError("runtime", "")));
is<boolean>()(activeMessage(world, "nothing", () => {}).send(0));
is<boolean>()(activeMessage(world, "anything", (..._: unknown[]) => {}).send(0, 1, "two"));
is<number>()(await (await GlobalRwDarc.create(world, 1)).read(async (value) => value));
// @ts-expect-error An argument is missing.
plant.send(0);
// @ts-expect-error Only `create` makes a Darc.
new Darc();

const run = activeMessage(world, "run", (task: () => void) => task());
const nested = activeMessage(world, "nested", (_: { steps: Map<string, { done?: () => void }[]> }) => {});
const optional = activeMessage(world, "optional", (_id: number, _then?: (() => void) | string) => {});
optional.send(0, 1, "text");
// @ts-expect-error A function cannot travel.
optional.send(0, 1, () => {});
// @ts-expect-error A function cannot travel.
run.call(0, () => {});
// @ts-expect-error A function cannot travel.
new TaskGroup().send(run, 0, () => {});
// @ts-expect-error A function cannot travel, at any depth.
nested.sendAll({ steps: new Map([["first", [{ done() {} }]]]) });
// @ts-expect-error A symbol cannot travel.
activeMessage(world, "symbol", (_: symbol) => {}).send(0, Symbol());

// Generic code.
export class Table<K, V> {
  readonly #set: ActiveMessage<[K, V], void>;

  constructor(team: Team, own: Map<K, V>) {
    this.#set = activeMessage(team, "set", (key: K, value: V) => void own.set(key, value));
  }

  set(key: K, value: V, tasks: TaskGroup): Promise<void> {
    tasks.send(this.#set, 0, key, value);
    return this.#set.call(0, key, value);
  }
}

export function remote<A extends unknown[], R>(team: Team, work: (...args: A) => R, ...args: A): Promise<Awaited<R>> {
  return activeMessage(team, work.name, work).call(0, ...args);
}

export async function onRegion<D extends DType>(team: Team, dtype: D, data: AnyElements<D>, value: Input<D>) {
  const region: Region<D> = await Region.create(team, dtype, 1);
  await region.put(0, 0, data);
  region.storeSync(0, 0, value);
  const old: Value<D>[] = [
    await region.fetchAdd(0, 0, value),
    region.compareExchangeSync(0, 0, 0, region.loadSync(0, 0)),
  ];
  const copy: Elements<D> = await region.get(0, 0, 1);
  activeMessage(team, "keep", (_region: Region<D>, _copy: Elements<D>) => {}).send(0, region, copy);
  return old;
}

export async function onArrays<D extends DType>(from: ReadableArray<D>, to: WritableArray<D>): Promise<Value<D>> {
  to.applyAdd(0, await from.load(0));
  await to.put(0, await from.get(0, 1));
  return to.sum();
}
