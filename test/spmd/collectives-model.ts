// Every PE draws the same cases. They run on teams in a shuffled order too, which across hosts varies the placement.
import assert from "node:assert/strict";
import fc from "fast-check";
import { DTYPES, elementType } from "../../src/base/dtype.ts";
import { assertSameBits, identity, opsOf, pattern, prefixes, tile, tiled } from "../support/collective-model.ts";
import { barriersOf, codeOf } from "../support/shm-barriers.ts";
import { suite } from "../support/suite.ts";

const RUNS = Number(process.env.PHYLLO_TEST_RUNS ?? 12);
/** From what travels with the signature to what takes several segments. */
const sizes = fc.oneof(
  { weight: 3, arbitrary: fc.nat(100) },
  { weight: 2, arbitrary: fc.integer({ min: 1000, max: 40_000 }) },
  { weight: 2, arbitrary: fc.integer({ min: 40_000, max: 300_000 }) },
);
const SEGMENTED_BYTES = 4_300_001;

const cases = fc.record({
  dtype: fc.constantFrom(...DTYPES),
  bytes: sizes,
  pick: fc.nat(),
  root: fc.nat(),
  /** A bit for each PE whose data is in heap memory. */
  heap: fc.oneof(fc.constantFrom(0, -1), fc.nat()),
  seed: fc.nat(),
});

const teams = [];

async function teamsOf(world) {
  const shuffles = fc.sample(fc.shuffledSubarray([...world.worldPes], { minLength: Math.max(world.size - 1, 1) }), {
    seed: 5,
    numRuns: 3,
  });
  if (teams.length === 0) teams.push(world, ...(await Promise.all(shuffles.map((pes) => world.subteam(pes)))));
  return teams;
}

function property(seed, check) {
  return async (world) => {
    const all = await teamsOf(world);
    for (const [run, drawn] of fc.sample(cases, { seed, numRuns: RUNS, unbiased: true }).entries()) {
      const team = all[run % all.length];
      if (!team) continue;
      const { dtype, heap } = drawn;
      const type = elementType(dtype);
      const length = Math.floor((run % 13 === seed ? SEGMENTED_BYTES : drawn.bytes) / type.width);
      const op = opsOf(dtype)[drawn.pick % opsOf(dtype).length];
      const members = team.worldPes.map((_, pe) => pattern(dtype, drawn.seed, pe));
      // Data starts off a cache line, and the elements beside it must stay zero.
      const guards = [];
      const make = (count) => {
        const whole = (heap >> team.pe) & 1 ? team.buffer(dtype, count + 2) : new type.Array(count + 2);
        guards.push(whole);
        return tile(whole.subarray(1, -1), members[team.pe]);
      };
      const label = `${JSON.stringify({ ...drawn, length, op })} on PE ${team.pe} of [${team.worldPes}]`;
      const same = (actual, expected) => assertSameBits(actual, expected, label);
      await check({ ...drawn, team, length, op, root: drawn.root % team.size, members, make, same });
      for (const whole of guards) assert.ok(Number(whole[0]) === 0 && Number(whole.at(-1)) === 0, label);
    }
  };
}

/** Lengths that differ between pairs, and are sometimes 0. */
const partLength = ({ length, seed, team }, from, to) =>
  Math.floor((length * ((seed + 3 * from + 5 * to) % 4)) / 2 / team.size);

/** This member's data, cut into a part for each, and the parts that it is to get. */
function cutForEach(drawn) {
  const { team, members, make } = drawn;
  const countsOf = (from) => members.map((_, to) => partLength(drawn, from, to));
  const start = (from, to) => countsOf(from).reduce((sum, count, pe) => (pe < to ? sum + count : sum), 0);
  const data = make(start(team.pe, team.size));
  return {
    data,
    counts: countsOf(team.pe),
    parts: members.map((_, to) => data.subarray(start(team.pe, to), start(team.pe, to + 1))),
    expected: members.map((member, from) => tiled(member, countsOf(from)[team.pe], start(from, team.pe))),
  };
}

function assertJoined({ data, counts }, parts, same) {
  assert.deepEqual(
    counts,
    parts.map((part) => part.length),
  );
  let offset = 0;
  for (const part of parts) {
    same(data.subarray(offset, offset + part.length), part);
    offset += part.length;
  }
  assert.equal(data.length, offset);
}

function assertEach(actual, parts, same) {
  assert.equal(actual.length, parts.length);
  for (const [pe, part] of parts.entries()) same(actual[pe], part);
}

await suite(
  {
    "a number reduces to the same bits as an array of one, in the shared-memory barrier or not": async (world) => {
      const { pe, size } = world;
      const rows = [
        0.1 * 7 ** pe,
        (-1e9) ** pe / 3,
        pe % 2 ? 0 : -0,
        pe % 2 ? -0 : 0,
        pe === size - 1 ? Number.NaN : 1,
      ];
      for (const op of ["sum", "product", "min", "max", "mean"]) {
        for (const value of rows) {
          const [expected] = await world.allreduce(Float64Array.of(value), op);
          for (let again = 0; again < 3; again++) assert.equal(await world.allreduce(value, op), expected);
          // Members that share cores use no such barrier, so larger teams are played here on one PE.
          const entries = (await world.allgather(value)).map((entry) => Float64Array.of(entry, 0));
          const barriers = barriersOf(size);
          for (const [member, barrier] of barriers.entries()) barrier.arrive(codeOf(op), entries[member]);
          assert.ok(barriers[pe].pass(1, codeOf(op), entries[pe]));
          assert.equal(entries[pe][0], expected);
        }
      }
    },

    "every type and operator": async (world) => {
      const calls = DTYPES.flatMap((dtype) =>
        opsOf(dtype).map(async (op) => {
          const members = world.worldPes.map((_, pe) => pattern(dtype, 1, pe));
          const result = await world.allreduce(members[world.pe].slice(), op);
          assertSameBits(result, prefixes(op, members).at(-1), `${op} of ${dtype}`);
        }),
      );
      await Promise.all(calls);
    },

    allreduce: property(0, async ({ team, length, op, members, make, same }) => {
      const data = make(length);
      assert.equal(await team.allreduce(data, op), data);
      same(data, tiled(prefixes(op, members).at(-1), length));
    }),

    "a float sum has the same bits for any length, memory and placement": property(4, async (drawn) => {
      const { team, length, heap, seed, same } = drawn;
      const members = team.worldPes.map((_, pe) => pattern("f32", seed, pe));
      const count = Math.ceil((length * elementType(drawn.dtype).width) / 4);
      const data = tile((heap >> team.pe) & 1 ? team.buffer("f32", count) : new Float32Array(count), members[team.pe]);
      same(await team.allreduce(data), tiled(prefixes("sum", members).at(-1), count));
    }),

    reduce: property(1, async ({ team, length, op, root, members, make, same }) => {
      const data = make(length);
      assert.equal(await team.reduce(data, root, op), team.pe === root ? data : undefined);
      same(data, tiled(team.pe === root ? prefixes(op, members).at(-1) : members[team.pe], length));
    }),

    scan: property(2, async ({ team, dtype, length, op, seed, members, make, same }) => {
      const exclusive = seed % 2 === 1 && op !== "mean";
      const data = make(length);
      assert.equal(await team.scan(data, op, { exclusive }), data);
      same(data, tiled(prefixes(op, members)[team.pe - Number(exclusive)] ?? identity(dtype, op), length));
    }),

    broadcastInto: property(3, async ({ team, length, root, members, make, same }) => {
      const data = make(length);
      assert.equal(await team.broadcastInto(data, root), data);
      same(data, tiled(members[root], length));
    }),

    reduceScatter: property(5, async ({ team, length, op, members, make, same }) => {
      const start = (pe) => pe * Math.floor(length / team.size) + Math.min(pe, length % team.size);
      const data = make(length);
      const block = await team.reduceScatter(data, op);
      same(block, tiled(prefixes(op, members).at(-1), start(team.pe + 1) - start(team.pe), start(team.pe)));
      same(data, tiled(members[team.pe], length));
    }),

    "allgatherFlat, allgather, gather and broadcast": property(6, async (drawn) => {
      const { team, root, members, make, same } = drawn;
      const parts = members.map((member, pe) => tiled(member, 2 * partLength(drawn, pe, 0)));
      const data = make(parts[team.pe].length);
      assertJoined(await team.allgatherFlat(data), parts, same);
      assertEach(await team.allgather(data), parts, same);
      assertEach((await team.gather(data, root)) ?? [], team.pe === root ? parts : [], same);
      assertEach((await team.allgather([data])).flat(), parts, same);
      assertEach((await team.gather([data], root))?.flat() ?? [], team.pe === root ? parts : [], same);
      same((await team.broadcast({ data }, root)).data, parts[root]);
      const copy = await team.broadcast(data, root);
      assert.notEqual(copy, data);
      same(copy, parts[root]);
    }),

    "the flat forms and reduceScatter, with and without targets": property(8, async (drawn) => {
      const { team, root, length, op, seed, members, make, same } = drawn;
      const targets = [];
      // Members differ in whether they give a target, and in whether it has room to spare.
      const target = (count) => {
        const spare = ((seed + team.pe + targets.length) % 3) - 1;
        targets.push({ count, array: spare < 0 ? undefined : make(count + spare) });
        return targets.at(-1).array;
      };
      const inTarget = (result) => {
        const { count, array } = targets.at(-1);
        if (!array) return;
        if (array.length === count) assert.equal(result, array);
        same(array.subarray(0, count), result);
        same(array.subarray(count), tiled(members[team.pe], array.length - count, count));
      };
      const total = (parts) => parts.reduce((sum, part) => sum + part.length, 0);
      const joined = (result, parts) => {
        assertJoined(result, parts, same);
        inTarget(result.data);
      };

      const wholes = members.map((member, pe) => tiled(member, partLength(drawn, pe, 0)));
      joined(await team.allgatherFlat(make(wholes[team.pe].length), target(total(wholes))), wholes);
      const gathered = await team.gatherFlat(make(wholes[team.pe].length), root, target(total(wholes)));
      if (team.pe === root) joined(gathered, wholes);
      else assert.equal(gathered, undefined);

      const { data, counts, expected } = cutForEach(drawn);
      joined(await team.alltoallFlat(data, counts, target(total(expected))), expected);
      const part = await team.scatterFlat(data, root, counts, target(expected[root].length));
      same(part, expected[root]);
      inTarget(part);

      const each = Math.floor(length / team.size);
      const block = await team.reduceScatter(make(each * team.size), op, target(each));
      same(block, tiled(prefixes(op, members).at(-1), each, each * team.pe));
      inTarget(block);
    }),

    // From the second on they use pre-posted buffers, and send results from where the pieces arrived.
    "one large allreduce after another": async (world) => {
      for (const [round, op] of ["sum", "max", "mean", "sum"].entries()) {
        const members = world.worldPes.map((_, pe) => pattern("f32", round, pe));
        const length = 30_001 * world.size * (round + 1);
        const result = await world.allreduce(tiled(members[world.pe], length), op);
        assertSameBits(result, tiled(prefixes(op, members).at(-1), length), op);
      }
    },

    // Such a call moves its serialized parts and then its arrays, with no exchange of signatures in between.
    "one call after another with large serialized parts beside large arrays": async (world) => {
      const part = (from, to, round) => tiled(pattern("u8", round + 31 * to, from), 100_000);
      for (let round = 0; round < 4; round++) {
        const parts = world.worldPes.map((_, to) => part(world.pe, to, round));
        const received = await world.alltoall(parts.map((data, to) => ((to + round) % 2 ? data : [data])));
        for (const [from, data] of received.flat().entries()) assertSameBits(data, part(from, world.pe, round));
      }
    },

    "alltoallFlat, alltoall and scatter": property(7, async (drawn) => {
      const { team, root, same } = drawn;
      const { data, counts, parts, expected } = cutForEach(drawn);
      assertJoined(await team.alltoallFlat(data, counts), expected, same);
      assertEach(await team.alltoall(parts), expected, same);
      // An array within a value is serialized, where a large one by itself is not.
      const wrapped = parts.map((part, to) => (to % 3 === 2 ? part : [part]));
      assertEach((await team.alltoall(wrapped)).flat(), expected, same);
      same([await team.scatter(wrapped, root)].flat()[0], expected[root]);
      same(await team.scatter(team.pe === root ? parts : undefined, root), expected[root]);
    }),
  },
  { timeoutMs: 120_000 },
);
