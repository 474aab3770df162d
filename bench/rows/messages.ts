import assert from "node:assert/strict";
import { activeMessage, type World } from "phyllo";
import { onBothTransports, phyllo } from "../harness/ours.ts";
import { mpi } from "../harness/peers.ts";
import { type Kernel, KiB, MiB, type Row } from "../harness/row.ts";
import { checkEach, residentBytes } from "../harness/tools.ts";

const FLOOD = 1e7;

const roundTrip: Kernel = async (world) => {
  const increment = activeMessage(world, "increment", (value: number) => value + 1);
  let last = 0;
  return {
    async run(count) {
      let value = 0;
      if (world.pe === 0) for (let i = 0; i < count; i++) value = await increment.call(1, value);
      last = value;
    },
    check: (count) => assert.equal(last, world.pe === 0 ? count : 0),
  };
};

const manyCalls: Kernel = async (world, size) => {
  const double = activeMessage(world, "double", (value: number) => 2 * value);
  const next = (world.pe + 1) % world.size;
  let results: number[] = [];
  return {
    operations: size,
    async run() {
      results = await Promise.all(Array.from({ length: size }, (_, i) => double.call(next, i)));
    },
    check: () => checkEach(results, (i) => 2 * i),
  };
};

/** Every PE sends to the next while it receives from the one before. */
function messageRate(
  define: (world: World, arrive: (id: number) => void) => (pe: number, id: number) => boolean,
): Kernel {
  return async (world) => {
    const next = (world.pe + 1) % world.size;
    let inOrder = 0;
    const send = define(world, (id) => {
      if (id === inOrder) inOrder++;
    });
    return {
      prepare() {
        inOrder = 0;
      },
      async run(count) {
        for (let id = 0; id < count; id++) if (!send(next, id)) await world.flush();
        await world.barrier();
      },
      check: (count) => assert.equal(inOrder, count),
    };
  };
}

const sendNumbers = messageRate((world, arrive) => {
  const message = activeMessage(world, "numbers", (id: number, x: number) => arrive(x === id + 0.5 ? id : -1));
  return (pe, id) => message.send(pe, id, id + 0.5);
});

/** Sends objects that cycle through `names`, whose length is a power of two. The codec caches a name that repeats. */
const sendObject = (names: string[]): Kernel =>
  messageRate((world, arrive) => {
    const message = activeMessage(world, "object", ({ id, x, name }: { id: number; x: number; name: string }) =>
      arrive(x === id + 0.5 && name.length === 8 ? id : -1),
    );
    return (pe, id) => message.send(pe, { id, x: id + 0.5, name: names[id & (names.length - 1)] });
  });

const MANY_NAMES = Array.from({ length: 1024 }, (_, index) => `ion-${1000 + index}`);

/**
 * Each PE sends FLOOD messages, to all PEs in turn. With `slowReceiver`, all go to PE 0, which sleeps 1 ms in every
 * 10,000 from a sender.
 */
const flood =
  (slowReceiver: boolean): Kernel =>
  async (world) => {
    const targets = slowReceiver ? 1 : world.size;
    const each = Math.ceil(FLOOD / targets);
    const received = new Float64Array(world.size);
    const message = activeMessage(world, "flood", (source: number, id: number) => {
      if (id !== received[source]++) throw new Error(`message ${id} of PE ${source} came out of order`);
      if (slowReceiver && id % 10_000 === 0) Bun.sleepSync(1);
    });
    const sends = (pe: number) => !slowReceiver || pe !== 0;
    return {
      prepare: () => received.fill(0),
      async run() {
        for (let id = 0, me = world.pe; id < each && sends(me); id++) {
          for (let pe = 0; pe < targets; pe++) if (!message.send(pe, me, id)) await world.flush();
        }
        await world.barrier();
        return residentBytes("VmHWM");
      },
      check: () => checkEach(received, (source) => (world.pe < targets && sends(source) ? each : 0)),
    };
  };

/**
 * PE 2 sends 1 GiB of blocks to PE 1, whose handler relays them to PE 0, whose handler awaits a simulated disk of about
 * 500 MiB/s. Each sender awaits `flush` whenever `send` returns false.
 */
const pipeline: Kernel = async (world, size) => {
  const [count, perMillisecond] = [Math.ceil(2 ** 30 / size), Math.ceil(MiB / 2 / size)];
  let disk: Promise<unknown> = Promise.resolve();
  let [written, bytes] = [0, 0];
  const save = activeMessage(world, `save ${size}`, async (block: Uint8Array) => {
    disk = disk.then(() => (++written % perMillisecond === 0 ? Bun.sleep(1) : undefined));
    await disk;
    bytes += block.length;
  });
  const relay = activeMessage(world, `relay ${size}`, async (block: Uint8Array) => {
    if (!save.send(0, block)) await world.flush();
  });
  return {
    prepare() {
      bytes = 0;
    },
    async run() {
      const block = new Uint8Array(size).fill(1);
      for (let left = world.pe === 2 ? count : 0; left > 0; left--) if (!relay.send(1, block)) await world.flush();
      await world.barrier();
      return residentBytes("VmHWM");
    },
    check: () => assert.equal(bytes, world.pe === 0 ? count * size : 0),
  };
};

export const messageRows = onBothTransports((transport) => {
  const overTcp = transport === "fabric";
  const floodRow = (name: string, title: string, kernel: Kernel, pes: number): Row => ({
    name,
    title: `peak memory of a PE as ${title}`,
    ours: phyllo(kernel, { transport, pes }),
    unit: "memory",
    pace: "long",
    target: { figure: 256 * MiB },
  });
  return [
    {
      name: "round-trip",
      title: "call with one number",
      ours: phyllo(roundTrip, { transport }),
      peer: mpi("round-trip", { overTcp }),
      target: overTcp ? undefined : { ratio: 2.5 },
    },
    {
      name: "send-numbers",
      title: "send of two numbers, a PE",
      ours: phyllo(sendNumbers, { transport }),
      peer: mpi("send-numbers", { overTcp }),
      unit: "rate",
      leastCount: 50_000,
      target: overTcp ? undefined : { figure: 1 / 15e6 },
    },
    {
      name: "send-object",
      title: "send of { id, x, name }, a PE",
      ours: phyllo(sendObject(["particle"]), { transport }),
      peer: mpi("send-struct", { overTcp }),
      unit: "rate",
      leastCount: 50_000,
      target: overTcp ? undefined : { figure: 1 / 2e6 },
    },
    {
      name: "send-names",
      title: "send of { id, x, name } with 1,024 names in turn, a PE",
      ours: phyllo(sendObject(MANY_NAMES), { transport }),
      peer: mpi("send-struct", { overTcp }),
      unit: "rate",
      leastCount: 50_000,
    },
    {
      name: "many-calls",
      title: "calls under one Promise.all, a PE",
      ours: phyllo(manyCalls, { transport }),
      sizes: [1e6],
      counts: "calls",
      unit: "rate",
      pace: "long",
    },
    floodRow("flood", "each of 8 spreads 10⁷ messages over all", flood(false), 8),
    floodRow("flood-slow", "two each send 10⁷ messages to a slow third", flood(true), 3),
    {
      ...floodRow("flood-relay", "1 GiB of blocks passes through a relay to a slow async handler", pipeline, 3),
      sizes: [4 * KiB, MiB],
    },
  ];
});
