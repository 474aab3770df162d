// Process groups under a launcher: each case makes a group of its own and destroys it.
import assert from "node:assert/strict";
import { activeMessage, Region } from "../../src/index.ts";
import { initProcessGroup, registerBackend, StepCoordinator } from "../../src/training/index.ts";

const range = (length) => [...Array(length).keys()];
const expectedBackend = process.argv[2];

async function inGroup(options, body) {
  const group = await initProcessGroup(options);
  await body(group, (group.rank + 1) % group.worldSize, (group.rank + group.worldSize - 1) % group.worldSize);
  await group.destroy();
  return group;
}

const destroyed = await inGroup({ backend: "gloo" }, async (group, next, previous) => {
  const { rank, worldSize } = group;
  assert.deepEqual([group.backend, group.pe, group.size], [expectedBackend, rank, worldSize]);
  await assert.rejects(initProcessGroup(), { kind: "processGroup", message: /destroy/ });

  // A ring in which all send first; then order within a tag, and tags out of order.
  await group.send({ from: rank }, next);
  assert.deepEqual(await group.recv(previous), { from: previous });
  const early = range(3).map(() => group.recv(previous, 7));
  await group.barrier();
  await Promise.all([group.send(undefined, next, 1), ...range(5).map((i) => group.send(i, next, 7))]);
  assert.deepEqual(await Promise.all([...early, group.recv(previous, 7), group.recv(previous, 7)]), range(5));
  assert.equal(await group.recv(previous, 1), undefined);

  await group.send(new Float32Array(300_000).fill(rank), next);
  await assert.rejects(group.recvInto(new Float32Array(3), previous), { kind: "tensor", message: /f32\[300000\]/ });
  assert.equal((await group.recvInto(new Float32Array(300_000), previous)).at(-1), previous);
  await group.send(rank * 10, 0, 2);
  if (rank === 0) {
    const letters = await Promise.all(range(worldSize).map(() => group.recvAny(2)));
    assert.deepEqual(new Set(letters), new Set(range(worldSize).map((from) => ({ from, data: from * 10 }))));
  }
  await assert.rejects(group.send(1, worldSize), { kind: "topology" });
  await assert.rejects(group.recv(undefined), { kind: "topology" });
  await assert.rejects(group.recv(0, "tag"), { kind: "tensor" });

  // Subgroups number their own ranks, and keep their own messages.
  const reversed = await group.newGroup(range(worldSize).reverse());
  assert.deepEqual([reversed.rank, reversed.backend], [worldSize - 1 - rank, expectedBackend]);
  await group.send("outer", rank);
  await reversed.send("inner", reversed.rank);
  assert.deepEqual([await reversed.recv(reversed.rank), await group.recv(rank)], ["inner", "outer"]);
  await assert.rejects(rank === 0 ? reversed.destroy() : reversed.allreduce(1), { kind: "parallelism" });
  const pending = assert.rejects(reversed.recv(0), { message: /freed/ });
  await reversed.destroy();
  await pending;
  await assert.rejects(reversed.allreduce(1), { kind: "processGroup", message: /destroyed/ });
  assert.equal((await group.newGroup([0]))?.worldSize, rank === 0 ? 1 : undefined);
  const pair = await group.subgroups(2);
  assert.deepEqual(await pair.allgather(rank), range(worldSize).slice(rank & ~1, (rank & ~1) + 2));
  assert.equal((await group.subgroups()).worldSize, worldSize);
  await assert.rejects(group.subgroups(0), { kind: "topology" });

  // It is a team for the rest of Phyllo.
  const region = await Region.create(group, "i32", 1);
  await region.fetchAdd(0, 0, 1);
  await group.barrier();
  assert.equal(await region.load(0, 0), worldSize);
  await group.send({ region }, next);
  using received = (await group.recv(previous)).region;
  assert.equal(await received.load(0, 0), worldSize);
  assert.equal(await activeMessage(group, "who", (team) => team.pe).call(next, group), next);
});
await assert.rejects(destroyed.barrier(), { kind: "processGroup", message: /destroyed/ });
await destroyed.destroy();

// A backend with a transport of its own: a sum through rank 0 over Unix sockets.
const closed = [];
registerBackend("Star", async (base) => {
  const unix = await base.broadcast(`\0phyllo-test-${crypto.randomUUID()}`, 0);
  let round = { sum: 0, count: 0, ...Promise.withResolvers() };
  const add = async (request) => {
    const term = await request.json();
    const current = round;
    current.sum += term;
    if (++current.count === base.worldSize) {
      round = { sum: 0, count: 0, ...Promise.withResolvers() };
      current.resolve();
    }
    await current.promise;
    return Response.json(current.sum);
  };
  const server = base.rank === 0 ? Bun.serve({ unix, fetch: add }) : undefined;
  await base.barrier();
  return {
    allreduce: async (term) => (await fetch("http://localhost", { unix, method: "POST", body: `${term}` })).json(),
    close() {
      closed.push(base.worldSize);
      server?.stop(true);
    },
  };
});
const star = await inGroup({ backend: "star" }, async (group) => {
  assert.deepEqual([group.backend, await group.allreduce(2)], ["Star", 2 * group.worldSize]);
  await assert.rejects(group.barrier(), { kind: "processGroup", message: /backend 'Star' has no barrier/ });
  const alone = await group.subgroups(1);
  assert.deepEqual([alone.backend, await alone.allreduce(5)], ["Star", 5]);
});
assert.deepEqual(closed, [1, star.worldSize]);

let calls = 0;
registerBackend("counted", (base) => ({
  ...base,
  allreduce(...args) {
    calls++;
    return base.allreduce(...args);
  },
}));
await inGroup({ backend: "counted", timeoutMs: 30_000 }, async (group) => {
  assert.deepEqual(await Array.fromAsync(new StepCoordinator(group).epoch(range(3))), range(3));
  assert.deepEqual([calls, await group.allgather(group.rank)], [4, range(group.worldSize)]);
});

registerBackend("broken", (base) => (base.rank === 0 ? assert.fail("no device") : base));
await assert.rejects(initProcessGroup({ backend: "broken" }), {
  kind: "integration",
  library: "broken",
  message: /no device/,
});
if (star.worldSize > 1) {
  const backend = star.rank === 0 ? "counted" : "auto";
  await assert.rejects(initProcessGroup({ backend }), { kind: "processGroup", message: /disagree about the backend/ });
}
await assert.rejects(initProcessGroup({ backend: "nccl" }), {
  kind: "configuration",
  message: /not available.*shm, fabric/,
});
await assert.rejects(initProcessGroup({ backend: "mock" }), { kind: "configuration", message: /unknown.*Star/ });
await assert.rejects(initProcessGroup({ worldSize: 99 }), { kind: "processGroup", message: /worldSize is 99/ });
assert.throws(() => registerBackend("GLOO", (base) => base), { kind: "configuration" });

// The last group is left to the end of the program.
const last = await initProcessGroup();
if (last.rank === 0) console.log("passed");
