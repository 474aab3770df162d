// What a message carries, and what it refuses. These cases run as part of the suite in messages.ts.
import assert from "node:assert/strict";
import fc from "fast-check";
import { activeMessage, DistributedError, Region } from "../../src/index.ts";
import { failure, next, range } from "../support/spmd.ts";

export const valueCases = {
  async "values of every kind and size come back the same"(world) {
    const echo = activeMessage(world, "echo", (value) => value);
    const kinds = { withBigInt: true, withDate: true, withMap: true, withSet: true, withTypedArray: true };
    const values = fc
      .sample(fc.anything(kinds), { seed: world.pe + 1, numRuns: 150 })
      .map((value) => structuredClone(value));
    for (const length of [0, 1, 200, 32_730, 32_760, 65_536, 700_001])
      values.push(Uint8Array.from({ length }, (_, index) => index % 251));
    const echoed = await Promise.all(values.map((value) => echo.call(next(world), value)));
    for (const [index, value] of values.entries())
      assert.ok(Bun.deepEquals(echoed[index], value, true), Bun.inspect(value));
  },

  async "a handler gets exactly the arguments that were passed, however few"(world) {
    const seen = [];
    const note = activeMessage(world, "arguments", (...args) => seen.push(args) && args);
    const items = [1, -0, undefined, null, "a", [2], { b: [] }];
    const lists = [[], [1, 2, 3], [1, 2, 3, 4], [1, 2, undefined], [1, 2, "c"], [1, 2, 3, undefined]];
    lists.push(
      ...items.map((item) => [item]),
      ...items.flatMap((item) => [
        [1, item],
        [item, 1],
      ]),
    );
    for (const args of lists) {
      note.send(next(world), ...args);
      assert.deepEqual(await note.call(next(world), ...args), args);
    }
    await world.barrier();
    assert.deepEqual(
      seen,
      lists.flatMap((args) => [args, args]),
    );
    assert.throws(() => note.send(0, { a: [() => 1] }), failure("tensor", /args\[0\]\.a\[0\] is a function/));
  },

  async "arguments are copied at the call, and what cannot travel throws at the sender"(world) {
    const first = activeMessage(world, "first", (array) => array[0]);
    const array = Float64Array.of(1);
    const reply = first.call(next(world), array);
    array[0] = 2;
    assert.equal(await reply, 1);
    assert.throws(() => first.send(0, [{ f() {} }]), failure("tensor", /function/));
    await assert.rejects(first.call(0, new URL("a:b")), failure("tensor", /URL/));
    await assert.rejects(first.callAll(Symbol()), failure("tensor", /symbol/));
    await assert.rejects(
      activeMessage(world, "closure", () => () => 1).call(next(world)),
      failure("tensor", /function/),
    );
    for (const pe of [world.size, -1, 0.5, "0"]) {
      assert.throws(() => first.send(pe, [1]), failure("topology", /is not in team/));
      await assert.rejects(first.call(pe, [1]), failure("topology", /is not in team/));
    }
    assert.throws(
      () => activeMessage(world, "first", () => {}),
      failure("configuration", /"first".*is defined already/),
    );
  },

  async "a getter runs once, and what it sends arrives first"(world) {
    const seen = [];
    const note = activeMessage(world, "getters", (value) => void seen.push(value));
    let reads = 0;
    const counting = (rest) => ({
      before: "text",
      get read() {
        note.send(next(world), { inner: reads });
        return reads++;
      },
      rest,
    });
    const expected = [];
    // Enough to cross the end of several batches.
    for (let round = 0; round < 1500; round++) {
      const rest = round % 3 === 0 ? new Set([round]) : round;
      const wrap = round % 2 === 0 ? (value) => value : (value) => ({ value });
      note.send(next(world), wrap(counting(rest)));
      expected.push({ inner: round }, wrap({ before: "text", read: round, rest }));
    }
    await world.barrier();
    assert.deepEqual(seen, expected);
  },

  async "a lone object that would arrive changed is refused"(world) {
    const note = activeMessage(world, "unsendable", () => {});
    const cycle = {};
    cycle.self = cycle;
    assert.throws(() => note.send(0, cycle), failure("tensor", /cannot hold a cycle/));
    assert.throws(() => note.send(0, { [Symbol("tag")]: 1 }), failure("tensor", /Symbol\(tag\)/));
    assert.throws(() => note.send(0, Object.defineProperty({}, "hidden", { value: 1 })), failure("tensor", /hidden/));
  },

  async "like objects arrive in order, at a handler that is late, async or both"(world) {
    const names = ["ion", "ion", "ion", "π", null];
    const sent = range(1000).map((id) => ({ id, x: id / 3, name: names[id % 5], inner: id % 9 === 0 && { id } }));
    for (const [late, waits] of [0, 1, 2, 3].map((bits) => [bits & 1, bits & 2])) {
      const got = [];
      if (late && world.pe === 0) await Bun.sleep(30);
      const note = activeMessage(world, `like ${late} ${waits}`, (object) =>
        waits ? Promise.resolve().then(() => void got.push(object)) : void got.push(object),
      );
      const before = world.stats().messagesReceived;
      for (const object of sent) note.send(next(world), object);
      await world.barrier();
      assert.deepEqual(got, sent);
      assert.equal(world.stats().messagesReceived - before, sent.length);
      await world.barrier();
    }
  },

  async "among like objects, a handle travels and a refused one changes no other"(world) {
    using region = await Region.create(world, "i32", 1);
    const dropped = await Region.create(world, "i32", 1);
    await dropped.free();
    const got = [];
    const note = activeMessage(world, "among", ({ name, item }) => {
      got.push([name, item instanceof Region ? item.length : item]);
    });
    const send = (name, item) => void note.send(next(world), { name, item });
    const expected = [];
    for (const odd of [region, dropped, [region, dropped], () => {}]) {
      for (const _ of range(20)) send("old", 0);
      if (odd === region) send("new", odd);
      else assert.throws(() => send("new", odd), DistributedError);
      send("new", "after");
      expected.push(...range(20).map(() => ["old", 0]), ...(odd === region ? [["new", 1]] : []), ["new", "after"]);
    }
    await world.barrier();
    assert.deepEqual(got, expected);
  },

  async "an exception arrives with its class, message, cause, stack and PE"(world) {
    class Shortage extends RangeError {
      name = "Shortage";
    }
    const fail = activeMessage(world, "fail", async function failingHandler(plain) {
      throw plain ?? new Shortage("out of stock", { cause: { missing: 3 } });
    });
    const error = await fail.call(next(world), undefined).catch((thrown) => thrown);
    assert.deepEqual(
      [error.name, error.message, error.cause, error.pe],
      ["Shortage", "out of stock", { missing: 3 }, next(world)],
    );
    assert.match(error.stack, /failingHandler.*in the handler "fail" on PE/s);
    await assert.rejects(fail.call(0, "text"), { cause: "text", pe: 0 });
  },
};
