import assert from "node:assert/strict";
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

  "a break stops all at the same step, and closes their loaders": async (world) => {
    let closed = false;
    const loader = function* () {
      try {
        yield* range(9);
      } finally {
        closed = true;
      }
    };
    const coordinator = new StepCoordinator(world);
    const outcome = await run(world, coordinator, loader(), { after: (batch) => isLast(world) && batch === 2 });
    assert.deepEqual([outcome, closed, coordinator.stoppedBy], [{ steps: range(3) }, true, [world.size - 1]]);
    assert.deepEqual(await run(world, coordinator, range(2)), { steps: range(2) });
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
