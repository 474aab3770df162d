// A collective is refused in any callback, however deep in async calls, and the team goes on.
import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { readFile } from "node:fs/promises";
import { AtomicArray, activeMessage, Darc, Region, registerReduction } from "../../src/index.ts";
import { failure, next } from "../support/spmd.ts";
import { suite } from "../support/suite.ts";

const refusal = (who) => failure("parallelism", new RegExp(`${who} called .*, but it must not call a collective`));

await suite({
  async "in a handler, after any kind of wait"(world) {
    const echo = activeMessage(world, "echo", (value) => value);
    const waits = {
      await: async (then) => then(await null),
      timer: (then) => new Promise((resolve) => setTimeout(() => resolve(then()), 1)),
      immediate: (then) => new Promise((resolve) => setImmediate(() => resolve(then()))),
      file: (then) => readFile(import.meta.path).then(then),
      call: (then) => echo.call(next(world), 1).then(then),
      yield: (then) => world.yield().then(then),
      storage: (then) => new AsyncLocalStorage().run(1, () => Bun.sleep(1).then(then)),
    };
    const collectives = [() => world.allreduce(1000), () => Region.create(world, "u8", 1), () => world.shutdown()];
    const nested = activeMessage(world, "nested", (wait, index) => waits[wait](collectives[index]));
    for (const wait of Object.keys(waits)) {
      for (const index of collectives.keys()) {
        if (world.pe === 0) await assert.rejects(nested.call(1, wait, index), refusal('the handler "nested"'));
        assert.equal(await world.allreduce(1), world.size);
      }
    }
  },

  async "but not in the program that a handler wakes"(world) {
    const woken = Promise.withResolvers();
    activeMessage(world, "wake", () => Bun.sleep(1).then(woken.resolve)).send(next(world));
    await woken.promise;
    assert.equal(await world.allreduce(1), world.size);
  },

  async "in an iterator's callbacks, a fill, a reduction and an onDrop"(world) {
    const attempts = [];
    const attempt = (who) => () => {
      const sum = Bun.sleep(1).then(() => world.allreduce(1000));
      attempts.push(assert.rejects(sum, refusal(who)));
      return 1;
    };
    const array = await AtomicArray.create(world, "u8", 2 * world.size, { fill: attempt("an array's fill function") });
    await array.distIter().forEach(attempt("the body of a distributed forEach"));
    await array.distIter().map(attempt("a callback of a distributed sum")).sum();
    await array.distIter().filter(attempt("a callback of a distIter")).collect("u8");
    (await Darc.create(world, 0, { onDrop: attempt("a Darc's onDrop") })).release();
    await world.barrier();
    assert.equal(attempts.length, 9);
    const inReduction = attempt('the reduction "odd"');
    registerReduction(world, "odd", (a, b) => (a === 1 && b === 1 ? inReduction() + 1 : 0));
    if (world.pe === 0) await array.reduce("odd");
    await world.barrier();
    await Promise.all(attempts);
    assert.deepEqual([attempts.length, await world.allreduce(1)], [10, world.size]);
  },
});
