import assert from "node:assert/strict";
import { activeMessage, Darc, Region } from "phyllo";
import { failure } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const isLast = (team) => team.pe === team.size - 1;
const triangle = (n) => (n * (n + 1)) / 2;

async function assertRejects(promise, kind, message, pes) {
  await assert.rejects(promise, failure(kind, message));
  if (pes) await assert.rejects(promise, { pes });
}

const floats = (length) => new Float32Array(length).fill(1);
const perPe = (team) => team.worldPes.map(() => 0);

/** What the others call, what the last PE calls, and what the error shows. */
const MISMATCHES = [
  [(t) => t.barrier(), (t) => t.allreduce(1), /called barrier\(\), but PE \d+ called allreduce\(a number, op "sum"\)/],
  [(t) => t.allgather(1), (t) => t.alltoall(perPe(t)), /called allgather\(\), but PE \d+ called alltoall\(\)/],
  [(t) => t.allgather(floats(2)), (t) => t.allgatherFlat(floats(2)), /allgather\(\), but .* allgatherFlat\(f32\[\]\)/],
  [(t) => t.barrier(), (t) => Region.create(t, "u8", 4), /called barrier\(\), but PE \d+ called Region.create\(u8/],
  [(t) => t.allreduce(floats(256)), (t) => t.allreduce(floats(512)), /passed f32\[256\].*, but .* passed f32\[512\]/],
  [(t) => t.allreduce(floats(1)), (t) => t.allreduce(floats(1e6)), /f32\[1\].*, but .* f32\[1000000\]/],
  [(t) => t.allreduce(1), (t) => t.allgatherFlat(floats(400)), /a number.*, but .* allgatherFlat/],
  [(t) => t.allreduce(floats(0)), (t) => t.allreduce(new Int32Array(0)), /f32\[0\].*, but .* i32\[0\]/],
  [(t) => t.allreduce(1), (t) => t.allreduce(1n), /a number.*, but .* a bigint/],
  [(t) => t.allreduce(1, "min"), (t) => t.allreduce(1, "max"), /op "min", but .* op "max"/],
  [(t) => t.reduceScatter(floats(1e5)), (t) => t.reduceScatter(floats(1e5), "mean"), /op "sum", but .* op "mean"/],
  [(t) => t.scan(1), (t) => t.scan(1, "sum", { exclusive: true }), /inclusive, but .* exclusive/],
  [(t) => t.reduce(1, 0), (t) => t.reduce(1, 1), /root 0, but .* root 1/],
  [(t) => t.broadcast(1, 0), (t) => t.broadcast(floats(1e5), t.pe), /root 0, but .* root [1-9]/],
  [(t) => t.broadcastInto(floats(1e5), 0), (t) => t.broadcastInto(floats(1e5), 1), /root 0, but .* root 1/],
  [(t) => t.gather(1, 0), (t) => t.gather(1, 1), /root 0, but .* root 1/],
  [(t) => t.scatter(perPe(t), 0), (t) => t.scatter(perPe(t), 1), /root 0, but .* root 1/],
  [(t) => t.allgatherFlat(floats(1)), (t) => t.allgatherFlat(new Uint8Array(4)), /f32\[\], but .* u8\[\]/],
  [(t) => Region.create(t, "u8", 4), (t) => Region.create(t, "u8", 5), /u8\[4\], but .* u8\[5\]/],
];

/** One element, and `length` that start with it but have another buffer. */
function aliases(length) {
  const memory = new SharedArrayBuffer(4 * length);
  return [new Float32Array(memory, 0, 1), new Float32Array(structuredClone(memory))];
}

function detached() {
  const data = floats(4);
  data.buffer.transfer();
  return data;
}

/** What the others call, the last PE's bad call, and the error. */
const BAD_ARGUMENTS = [
  [(t) => t.allreduce(1), (t) => t.allreduce("1"), "tensor", /a number, a bigint or a typed array, but is '1'/],
  [(t) => t.allreduce(1), (t) => t.allreduce([1]), "tensor", /typed array, but is \[ 1 \]/],
  [(t) => t.allreduce(1), (t) => t.allreduce(1, "avg"), "tensor", /'avg' is not a reduction/],
  [(t) => t.allreduce(1), (t) => t.allreduce(1n, "mean"), "tensor", /"mean" needs floats, but the data is i64/],
  [(t) => t.allreduce(1), (t) => t.allreduce(new Uint8Array(1), "mean"), "tensor", /"mean" needs floats/],
  [(t) => t.allreduce(1), (t) => t.allreduce(floats(1), "xor"), "tensor", /"xor" needs integers/],
  [(t) => t.allreduce(1, "or"), (t) => t.allreduce(1.5, "or"), "tensor", /not 1.5/],
  [(t) => t.allreduce(1n), (t) => t.allreduce(1n << 63n), "tensor", /i64 takes/],
  [(t) => t.allreduce(floats(4)), (t) => t.allreduce(detached()), "runtime", /freed or transferred/],
  [(t) => t.reduce(1, 0), (t) => t.reduce(1, t.size), "topology", /root \d+ is not in team "world"/],
  [(t) => t.broadcast(1, 0), (t) => t.broadcast(1), "topology", /root undefined/],
  [(t) => t.scan(1), (t) => t.scan(1, "mean", { exclusive: true }), "tensor", /no identity/],
  [(t) => t.scan(1), (t) => t.scan(1, "sum", true), "tensor", /options must be like/],
  [(t) => t.broadcastInto(floats(1), 0), (t) => t.broadcastInto(1, 0), "tensor", /must be a typed array/],
  [(t) => t.allgather(1), (t) => t.allgather({ f() {} }), "tensor", /function/],
  [(t) => t.alltoall(perPe(t)), (t) => t.alltoall([]), "tensor", /one entry for each of \d+ PEs, but has 0/],
  [(t) => t.scatter(undefined, t.size - 1), (t) => t.scatter(undefined, t.pe), "tensor", /but is undefined/],
  [(t) => t.alltoallFlat(floats(0)), (t) => t.alltoallFlat(floats(1), perPe(t)), "tensor", /add up to 0, but/],
  [(t) => t.alltoallFlat(floats(0)), (t) => t.alltoallFlat(floats(0), perPe(t).fill(-1)), "tensor", /whole number/],
  [(t) => t.scatterFlat(floats(0), t.size - 1), (t) => t.scatterFlat(floats(1), t.pe, perPe(t)), "tensor", /add up to/],
  [(t) => t.allgatherFlat(floats(1)), (t) => t.allgatherFlat(floats(1), new Int32Array(9)), "tensor", /Float32Array/],
  [(t) => t.allgatherFlat(floats(1)), (t) => t.allgatherFlat(floats(1), detached()), "runtime", /memory of the target/],
  [(t) => t.reduceScatter(floats(9)), (t, a = floats(9)) => t.reduceScatter(a, "sum", a), "tensor", /overlaps/],
  [(t) => t.allgatherFlat(floats(1)), (t) => t.allgatherFlat(...aliases(t.size)), "tensor", /overlaps/],
  // A target that is one element short, for parts that travel with the signature and for larger ones.
  ...[2, 10_000].flatMap((each) =>
    [
      (t, room) => t.allgatherFlat(floats(each), room?.(each * t.size)),
      (t, room) => t.gatherFlat(floats(each), t.size - 1, room?.(each * t.size)),
      (t, room) => t.alltoallFlat(floats(each * t.size), undefined, room?.(each * t.size)),
      (t, room) => t.scatterFlat(floats(each * t.size), 0, undefined, room?.(each)),
      (t, room) => t.reduceScatter(floats(each * t.size), "sum", room?.(each)),
    ].map((call) => [call, (t) => call(t, (length) => floats(length - 1)), "tensor", /target has \d+ elements, but/]),
  ),
];

await suite({
  "a target may adjoin the data, or hold data that is empty": async (world) => {
    const memory = floats(1 + world.size).fill(world.pe);
    const [mine, all] = [memory.subarray(0, 1), memory.subarray(1)];
    assert.deepEqual([...(await world.allgatherFlat(mine, all)).data], [...world.worldPes]);
    assert.equal((await world.allgatherFlat(memory.subarray(1, 1), memory)).data.length, 0);
  },

  "scalar steps stay in line when members come late, on more teams than have shared-memory barriers": async (world) => {
    for (let round = 0; round < 2; round++) {
      const teams = [];
      for (let index = 0; index < (world.size > 3 ? 2 : 52); index++) teams.push(await world.split(0));
      for (let step = 0; step < 10 * teams.length; step++) {
        const team = teams[step % teams.length];
        const until = performance.now() + 0.001 * ((step * (7 + 4 * world.pe)) % 23);
        while (performance.now() < until);
        assert.equal(await team.allreduce(step + team.pe), step * team.size + triangle(team.size - 1));
        await team.barrier();
      }
      for (const team of teams) await team.free();
    }
  },

  "numbers and bigints": async (world) => {
    const { pe, size } = world;
    assert.equal(await world.allreduce(pe + 1), triangle(size));
    assert.equal(await world.allreduce(pe + 1, "mean"), triangle(size) / size);
    assert.equal(await world.allreduce(2 ** (40 + pe), "or"), 2 ** (40 + size) - 2 ** 40);
    assert.equal(await world.allreduce(1n << 62n), BigInt.asIntN(64, BigInt(size) << 62n));
    assert.equal(await world.allreduce(BigInt(-pe), "min"), BigInt(1 - size));
    assert.equal(await world.reduce(2, size - 1, "product"), isLast(world) ? 2 ** size : undefined);
    assert.equal(await world.scan(pe + 1), triangle(pe + 1));
    assert.equal(await world.scan(pe + 1, "sum", { exclusive: true }), triangle(pe));
    assert.equal(await world.scan(5, "min", { exclusive: true }), pe === 0 ? Infinity : 5);
    assert.equal(await world.scan(6n, "and", { exclusive: true }), pe === 0 ? -1n : 6n);
  },

  "min and max propagate NaN and order the zeros": async (world) => {
    for (const length of [2, 20_000]) {
      for (const [op, zero] of Object.entries({ min: -0, max: 0 })) {
        const data = new Float32Array(length).fill(isLast(world) ? zero : -zero);
        data[1] = isLast(world) ? Number.NaN : 1;
        await world.allreduce(data, op);
        assert.deepEqual([data[0], data[1]], [zero, Number.NaN]);
      }
    }
  },

  "empty data": async (world) => {
    const empty = new Int16Array(0);
    for (const call of [world.allreduce(empty, "min"), world.scan(empty), world.broadcastInto(empty, 0)]) {
      assert.equal(await call, empty);
    }
    assert.deepEqual(await world.reduceScatter(empty), empty);
    assert.deepEqual(await world.allgatherFlat(empty), { data: empty, counts: perPe(world) });
    assert.deepEqual(await world.alltoallFlat(empty), { data: empty, counts: perPe(world) });
  },

  "values of any kind arrive as copies": async (world) => {
    const valueFor = (from, to) => [undefined, new Map([[from, { to }]]), -0, "é".repeat(from * 9000)][(from + to) % 4];
    const each = (make) => world.worldPes.map((_, pe) => make(pe));
    const { pe } = world;
    const fromEach = (to) => each((from) => valueFor(from, to));
    assert.deepEqual(await world.allgather(valueFor(pe, 1)), fromEach(1));
    assert.deepEqual(await world.gather(valueFor(pe, 0), 0), pe === 0 ? fromEach(0) : undefined);
    assert.deepEqual(await world.alltoall(each((to) => valueFor(pe, to))), fromEach(pe));
    assert.deepEqual(await world.scatter(pe === 0 ? each((to) => valueFor(0, to)) : () => {}, 0), valueFor(0, pe));
    const original = { list: [1] };
    const copy = await world.broadcast(pe === 0 ? original : () => {}, 0);
    assert.deepEqual(copy, original);
    assert.notEqual(copy, original);
  },

  "a result is not overwritten by the next": async (world) => {
    const calls = [1, 2].map((value) => [
      world.allgatherFlat(Int8Array.of(value)),
      world.allgather(Int8Array.of(value)),
    ]);
    const [flat, list] = await Promise.all(calls.flat());
    assert.deepEqual([flat.data, list[0]], [new Int8Array(world.size).fill(1), Int8Array.of(1)]);
  },

  "handles that arrive keep their object alive": async (world) => {
    let dropped = false;
    const darc = await Darc.create(world, world.pe, { onDrop: () => (dropped = true) });
    const handles = [await world.broadcast(darc, 0), ...(await world.allgather(darc))];
    handles.push(...(await world.alltoall(perPe(world).fill(darc))), ...((await world.gather(darc, 0)) ?? []));
    const kept = await world.scatter(perPe(world).fill(darc), 0);
    for (const handle of [darc, ...handles]) handle.release();
    await world.barrier();
    assert.deepEqual([dropped, kept.value], [false, world.pe]);
    await world.barrier();
    kept.release();
    await world.barrier();
    assert.equal(dropped, true);
  },

  "handles in a refused collective are not kept, and none goes outside its team": async (world) => {
    let dropped = false;
    const darc = await Darc.create(world, 0, { onDrop: () => (dropped = true) });
    await assert.rejects(world.allgather(isLast(world) ? [darc, () => {}] : darc));
    await assert.rejects(world.alltoall(isLast(world) ? null : perPe(world).fill(darc)));
    darc.release();
    await world.barrier();
    assert.equal(dropped, true);
    if (world.size === 1) return;
    const alone = await world.split(world.pe);
    const own = await Darc.create(alone, 0);
    await assert.rejects(world.broadcast(own, 0), { pes: [0] });
    await assert.rejects(world.scatter(perPe(world).fill(own), 0), { pes: [0] });
    await alone.free();
  },

  "a region's local memory is reduced in place": async (world) => {
    const region = await Region.create(world, "f64", 50_000);
    await world.allreduce(region.local.fill(world.pe + 1));
    assert.ok(region.local.every((value) => value === triangle(world.size)));
    await region.free();
  },

  "outstanding collectives match in call order, and a failure keeps its place": async (world) => {
    const calls = [
      world.allreduce(floats(100_000)).then((data) => data.at(-1)),
      Region.create(world, "u8", 3).then((region) => region.length),
      world.allreduce(isLast(world) ? null : 1).catch((error) => error.kind),
      world.barrier(),
      ...Array.from({ length: 100 }, (_, i) => world.broadcast(i + world.pe, 0)),
    ];
    assert.deepEqual(await Promise.all(calls), [world.size, 3, "tensor", undefined, ...Array(100).keys()]);
  },

  "two teams' collectives do not wait for each other": async (world) => {
    const teams = [await world.split(0), await world.split(0, -world.pe)];
    const order = world.pe % 2 === 0 ? [0, 1] : [1, 0];
    const results = [];
    await Promise.all(order.map(async (i) => (results[i] = await teams[i].allreduce(floats(200_000).fill(i + 1)))));
    for (const [i, data] of results.entries()) assert.ok(data.every((value) => value === (i + 1) * world.size));
    for (const team of teams) await team.free();
    await assertRejects(teams[0].barrier(), "runtime", /has been freed/);
  },

  "each kind of mismatch rejects on every member, and the team goes on": async (world) => {
    for (const [usual, odd, message] of world.size > 1 ? MISMATCHES : []) {
      await assertRejects((isLast(world) ? odd : usual)(world), "parallelism", message, [world.size - 1]);
    }
    assert.equal(await world.allreduce(1), world.size);
  },

  "one member's bad argument rejects on every member": async (world) => {
    for (const [usual, bad, kind, message] of BAD_ARGUMENTS) {
      const pattern = new RegExp(`#\\d+ on team "world" failed on PE ${world.size - 1}: .*${message.source}`);
      await assertRejects((isLast(world) ? bad : usual)(world), kind, pattern, [world.size - 1]);
    }
    assert.equal(await world.allreduce(1), world.size);
  },

  "a collective that is refused changes no data": async (world) => {
    for (const length of [3, 300_000]) {
      const data = world.buffer("f32", length).fill(1);
      await assert.rejects(world.allreduce(data, isLast(world) ? "xor" : "sum"));
      assert.ok(data.every((value) => value === 1));
    }
  },

  "timers and handlers run while a collective waits": async (world) => {
    let ticked = Promise.resolve();
    const afterTimer = activeMessage(world, "afterTimer", () => ticked.then(() => world.pe));
    for (const call of [() => world.barrier(), () => world.allreduce(floats(100_000)), () => world.allgather(1)]) {
      ticked = Bun.sleep(2);
      if (isLast(world)) assert.deepEqual(await afterTimer.callAll(), world.worldPes);
      await call();
    }
  },

  "timers run in a loop of collectives that finish at once, and within a long one": async (world) => {
    let fired = 0;
    setTimeout(() => (fired = 1), 2);
    while ((await world.allreduce(fired, "min")) === 0);
    const alone = await world.split(world.pe);
    let turns = 0;
    let timer = setImmediate(function count() {
      turns++;
      timer = setImmediate(count);
    });
    await alone.allreduce(new Float32Array(world.pe === 0 ? 16 << 20 : 0), "mean");
    clearImmediate(timer);
    assert.ok(world.pe > 0 || turns > 1, `the event loop had ${turns} turns`);
    await alone.free();
  },

  "a loop of barriers serves timers, yet never starts a message before the code after its barrier": async (world) => {
    let round = 0;
    const seen = [];
    const probe = activeMessage(world, "probe", (sentIn) => void seen.push(round - sentIn));
    for (let i = 0; i < 40; i++) {
      // Computing past the event loop's slice makes a turn due at the next barrier. PE 0 comes last, and so never waits.
      if (world.pe === 0) Bun.sleepSync(i % 2);
      await world.barrier();
      round++;
      if (i % 4 === 1) await probe.call(0, round);
    }
    assert.ok(
      seen.every((lag) => lag >= 0),
      `lags were ${seen}`,
    );
    const alone = await world.split(world.pe);
    let fired = false;
    setTimeout(() => (fired = true), 2);
    while (!fired) await alone.barrier();
    await alone.free();
  },

  "a handler's collective is refused": async (world) => {
    const misuse = activeMessage(world, "misuse", () => world.allreduce(1));
    await assert.rejects(misuse.call(0), /the handler "misuse" called .* must not call a collective/);
  },

  "a barrier waits for chains of messages, and the next one takes a single round": async (world) => {
    let hops = 0;
    const hop = activeMessage(world, "hop", async (left) => {
      if (left % 7 === 0) await Bun.sleep(1);
      hops++;
      if (left > 0) hop.send((world.pe + 1) % world.size, left - 1);
    });
    hop.send(0, 20);
    await world.barrier();
    const seen = hops;
    const framesOf = async (call) => {
      const before = world.stats().framesSent;
      await call();
      return world.stats().framesSent - before;
    };
    // A round in the shared-memory barrier sends nothing, and a bigint never goes that way.
    assert.ok([0, await framesOf(() => world.allreduce(1n))].includes(await framesOf(() => world.barrier())));
    assert.equal(await world.allreduce(seen), 21 * world.size);
  },
});
