import assert from "node:assert/strict";
import { ElasticSampler } from "../../src/horovod/index.ts";
import { StepCoordinator } from "../../src/training/index.ts";
import { suite } from "../support/suite.ts";

const range = (length) => [...Array(length).keys()];
const isLast = (team) => team.pe === team.size - 1;

/** Runs an epoch in which each step has a collective, and resolves to the steps taken and the error, if any. */
async function run(team, coordinator, batches, { before = () => false, after = () => false } = {}) {
  const steps = [];
  try {
    for await (const batch of coordinator.epoch(batches)) {
      if (before(batch)) break;
      assert.equal(await team.allreduce(1), team.size);
      steps.push(batch);
      if (after(batch)) break;
    }
    return { steps };
  } catch (error) {
    return { steps, error };
  }
}

async function assertAlike(team, error) {
  const mine = [error.kind, error.message, error.pes];
  for (const theirs of await team.allgather(mine)) assert.deepEqual(theirs, mine);
}

await suite({
  "an epoch ends when all are exhausted, and another can start": async (world) => {
    const coordinator = new StepCoordinator(world);
    assert.deepEqual(await run(world, coordinator, range(4)), { steps: range(4) });
    assert.deepEqual(await run(world, coordinator, []), { steps: [] });
    const slow = async function* () {
      for (const batch of [undefined, null, 0]) yield await Bun.sleep(world.pe).then(() => batch);
    };
    assert.deepEqual(await run(world, coordinator, slow()), { steps: [undefined, null, 0] });
    assert.deepEqual([coordinator.steps, coordinator.stoppedBy], [3, []]);
  },

  "short ranks are named before any unmatched step": async (world) => {
    const { steps, error } = await run(world, new StepCoordinator(world), range(world.pe % 2 === 0 ? 2 : 5));
    assert.deepEqual(steps, range(2));
    if (world.size === 1) return assert.equal(error, undefined);
    assert.equal(error.kind, "parallelism");
    assert.match(error.message, /^ranks? 0.* ran out of batches after 2 steps, while ranks? 1/);
    assert.deepEqual(
      error.pes,
      range(world.size).filter((pe) => pe % 2 === 0),
    );
    await assertAlike(world, error);
  },

  "a loader's exception reaches all at the same step": async (world) => {
    const thrown = new RangeError("bad record");
    const loader = function* () {
      yield* range(3);
      if (isLast(world)) throw thrown;
      yield 3;
    };
    const { steps, error } = await run(world, new StepCoordinator(world), loader());
    assert.deepEqual(steps, range(3));
    assert.equal(error.message, `the loader of rank ${world.size - 1} failed after 3 steps: RangeError: bad record`);
    assert.match(error.cause.stack, /step-coordinator/);
    assert.equal(error.cause === thrown, isLast(world));
    await assertAlike(world, error);
  },

  "batches that cannot be iterated fail on all": async (world) => {
    const { error } = await run(world, new StepCoordinator(world), isLast(world) ? undefined : range(2));
    assert.deepEqual([error.kind, error.pes], ["integration", [world.size - 1]]);
  },

  "stop() ends the epoch for all at the same step, and closes their loaders": async (world) => {
    let closed = false;
    const loader = function* () {
      try {
        yield* range(9);
      } finally {
        closed = true;
      }
    };
    const coordinator = new StepCoordinator(world);
    for (const breaks of [false, true]) {
      closed = false;
      const after = (batch) => isLast(world) && batch === 2 && (coordinator.stop() ?? breaks);
      const outcome = await run(world, coordinator, loader(), { after });
      assert.deepEqual([outcome, closed, coordinator.stoppedBy], [{ steps: range(3) }, true, [world.size - 1]]);
      assert.deepEqual(await run(world, coordinator, range(2)), { steps: range(2) });
    }
    if (isLast(world)) coordinator.stop();
    assert.deepEqual(await run(world, coordinator, range(2)), { steps: [] });
  },

  "a worker that throws or breaks alone is an error on the others, even in the last step": async (world) => {
    const thrown = new RangeError("the loss is NaN");
    const coordinator = new StepCoordinator(world);
    for (const [leave, length] of [() => true, () => assert.fail(thrown)].flatMap((how) => [
      [how, 3],
      [how, 9],
    ])) {
      const after = (batch) => isLast(world) && batch === 2 && leave();
      const { steps, error } = await run(world, coordinator, range(length), { after });
      assert.deepEqual(steps, range(3));
      if (isLast(world)) assert.ok(error === undefined || error === thrown);
      else {
        assert.deepEqual([error.kind, error.pes], ["parallelism", [world.size - 1]]);
        assert.match(error.message, /left the step coordinator's loop in step 3, .* stop\(\)/);
      }
    }
  },

  "a stop on one worker does not hide another's exception": async (world) => {
    if (world.size < 3) return;
    const coordinator = new StepCoordinator(world);
    const after = () => (isLast(world) ? assert.fail("bad") : (coordinator.stop() ?? world.pe === 0));
    const { error } = await run(world, coordinator, range(9), { after });
    assert.deepEqual(error.pes ?? error.message, isLast(world) ? "bad" : [world.size - 1]);
  },

  "if all leave in one step it is a clean end, however slow one is": async (world) => {
    const coordinator = new StepCoordinator(world);
    const loop = async () => {
      for await (const _ of coordinator.epoch(range(9))) {
        if (isLast(world)) throw new RangeError("seen only here");
        await Bun.sleep(120);
        break;
      }
    };
    await (isLast(world) ? assert.rejects(loop(), RangeError) : loop());
    assert.deepEqual(coordinator.stoppedBy, range(world.size));
  },

  "if all leave in one step, a collective that one began before the loop outlasts it": async (world) => {
    const team = await world.split(0);
    const early = isLast(world) && team.allreduce(1);
    for await (const _ of new StepCoordinator(world).epoch(range(9))) {
      if (isLast(world)) await Bun.sleep(150);
      break;
    }
    assert.equal(await (early || team.allreduce(1)), world.size);
    await team.free();
  },

  "a stop loses no sample of an ElasticSampler, and leaves all at one position": async (world) => {
    const samples = 8 * world.size;
    const sampler = new ElasticSampler({ rank: () => world.pe, size: () => world.size }, samples);
    const wrapped = (beforeDraw) =>
      async function* (batches) {
        await beforeDraw();
        for (const batch of batches) {
          yield await batch;
          await beforeDraw();
        }
      };
    // The last stop comes as the others find the epoch over.
    for (const [how, at] of ["plain", "wrapped", "in mid-load"].flatMap((how) => [
      [how, 1],
      [how, 4],
    ])) {
      const coordinator = new StepCoordinator(world);
      const progress = { epoch: 0, position: 0 };
      const late = Promise.withResolvers();
      const stall = () => isLast(world) && coordinator.steps === at && (coordinator.stop() ?? late.promise);
      const load = how === "plain" ? (batches) => batches : wrapped(how === "wrapped" ? () => {} : stall);
      const after = () => how !== "in mid-load" && isLast(world) && coordinator.steps === at && coordinator.stop();
      const first = await run(world, coordinator, load(sampler.batches(progress, 2)), { after });
      late.resolve();
      await Bun.sleep(1);
      assert.deepEqual(progress, { epoch: 0, position: 2 * at * world.size }, how);
      const rest = await run(world, coordinator, sampler.batches(progress, 2));
      const own = [...first.steps, ...rest.steps].flatMap((batch) => [...batch]);
      assert.deepEqual(
        (await world.allgather(own)).flat().sort((a, b) => a - b),
        range(samples),
      );
      assert.deepEqual(progress, { epoch: 1, position: 0 });
    }
  },

  "a break before the step's collective fails that collective, and nothing hangs": async (world) => {
    const coordinator = new StepCoordinator(world);
    const { steps, error } = await run(world, coordinator, range(9), {
      before: (batch) => isLast(world) && batch === 2,
    });
    assert.deepEqual([steps, error?.kind], [range(2), isLast(world) ? undefined : "parallelism"]);
    assert.deepEqual(await run(world, coordinator, range(2)), { steps: range(2) });
  },

  "an abort signal stops all, even while its worker's loader hangs": async (world) => {
    const controller = new AbortController();
    const loader = async function* () {
      yield* range(2);
      if (isLast(world)) await new Promise(() => setTimeout(() => controller.abort(), 5));
      yield* range(5);
    };
    const coordinator = new StepCoordinator(world, { signal: controller.signal });
    assert.deepEqual(await run(world, coordinator, loader()), { steps: range(2) });
    assert.deepEqual(coordinator.stoppedBy, [world.size - 1]);
    assert.deepEqual(await run(world, coordinator, range(3)), { steps: [] });
  },

  "teams keep their own epochs": async (world) => {
    const team = await world.split(world.pe % 2);
    const batches = range(2 + (world.pe % 2));
    assert.deepEqual(await run(team, new StepCoordinator(team), batches), { steps: batches });
  },
});
