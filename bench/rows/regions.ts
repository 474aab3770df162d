// PE 0 works on the memory of PE 1, one operation at a time.
import assert from "node:assert/strict";
import { Region } from "phyllo";
import { onBothTransports, phyllo } from "../harness/ours.ts";
import { libfabric, shmem } from "../harness/peers.ts";
import { type Kernel, MiB, type Row, SWEEP, type Target } from "../harness/row.ts";
import { checkEach } from "../harness/tools.ts";

type Word = "i32" | "f64" | "i64";

const store =
  (dtype: Word): Kernel =>
  async (world) => {
    const region = await Region.create(world, dtype, 1);
    return {
      prepare: () => region.storeSync(world.pe, 0, -1),
      run(count) {
        if (world.pe === 0) for (let i = 0; i < count; i++) region.storeSync(1, 0, i);
      },
      check: (count) => assert.equal(Number(region.local[0]), world.pe === 1 ? count - 1 : -1),
    };
  };

const load =
  (dtype: Word): Kernel =>
  async (world) => {
    const region = await Region.create(world, dtype, 1);
    region.storeSync(world.pe, 0, world.pe);
    const one = dtype === "i64" ? 1n : 1;
    let right = 0;
    return {
      run(count) {
        let ones = 0;
        if (world.pe === 0) for (let i = 0; i < count; i++) if (region.loadSync(1, 0) === one) ones++;
        right = ones;
      },
      check: (count) => assert.equal(right, world.pe === 0 ? count : 0),
    };
  };

const fetchAdd =
  (dtype: Word): Kernel =>
  async (world) => {
    const region = await Region.create(world, dtype, 1);
    let last: number | bigint = -1;
    return {
      prepare: () => region.storeSync(world.pe, 0, 0),
      run(count) {
        let ticket: number | bigint = -1;
        if (world.pe === 0) for (let i = 0; i < count; i++) ticket = region.fetchAddSync(1, 0, 1);
        last = ticket;
      },
      check: (count) => assert.equal(Number(last), world.pe === 0 ? count - 1 : -1),
    };
  };

const transfer =
  (direction: "put" | "get", inTeamBuffer = false): Kernel =>
  async (world, size) => {
    const region = await Region.create(world, "u8", size);
    const array = inTeamBuffer ? world.buffer("u8", size) : new Uint8Array(size);
    const [source, target, targetPe] = direction === "put" ? [array, region.local, 1] : [region.local, array, 0];
    const pattern = (i: number) => 1 + (i % 251);
    for (let i = 0; i < size; i++) source[i] = pattern(i);
    return {
      prepare: () => target.fill(0),
      run(count) {
        if (world.pe !== 0) return;
        if (direction === "put") for (let i = 0; i < count; i++) region.putSync(1, 0, array);
        else for (let i = 0; i < count; i++) region.getSync(1, 0, array);
      },
      check: () => world.pe === targetPe && checkEach(target, pattern),
      free: () => region.free(),
    };
  };

function scalar(name: string, call: string, kernel: (dtype: Word) => Kernel, dtype: Word, ratio: number): Row {
  const peer = shmem(`${name}-${dtype.slice(1)}`);
  return { name: `${name}-${dtype}`, title: `${call}, ${dtype}`, ours: phyllo(kernel(dtype)), peer, target: { ratio } };
}

const FABRIC_TARGETS: Record<"put" | "get", Record<number, Target>> = {
  put: { 8: { ratio: 1.2 }, [MiB]: { ratio: 1.2 } },
  get: { 8: { ratio: 1.2 } },
};

export const regionRows: Row[] = [
  scalar("store", "storeSync", store, "i32", 0.5),
  scalar("store", "storeSync", store, "f64", 1),
  scalar("store", "storeSync", store, "i64", 1),
  scalar("load", "loadSync", load, "i32", 0.5),
  scalar("load", "loadSync", load, "f64", 1),
  scalar("load", "loadSync", load, "i64", 1),
  scalar("fetch-add", "fetchAddSync", fetchAdd, "i32", 0.6),
  scalar("fetch-add", "fetchAddSync", fetchAdd, "i64", 1.3),
  {
    name: "fetch-add-fabric",
    title: "fetchAddSync, i64, over libfabric",
    ours: phyllo(fetchAdd("i64"), { transport: "fabric" }),
    peer: libfabric("fetch-add-64"),
    target: { ratio: 1.2 },
  },
  ...onBothTransports((transport) =>
    (["put", "get"] as const).map((direction) => ({
      name: direction,
      title: `${direction}Sync`,
      ours: phyllo(transfer(direction), { transport }),
      peer: transport === "fabric" ? libfabric(direction) : shmem(direction),
      sizes: SWEEP,
      unit: "bandwidth",
      targets: transport === "fabric" ? FABRIC_TARGETS[direction] : { [MiB]: { ratio: 1.05 } },
    })),
  ),
  {
    name: "put-buffer-fabric",
    title: "putSync from team.buffer memory, over libfabric",
    ours: phyllo(transfer("put", true), { transport: "fabric" }),
    peer: libfabric("put"),
    sizes: [MiB],
    unit: "bandwidth",
    rounds: 15,
  },
];
