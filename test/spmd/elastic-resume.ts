// Each run has a Horovod layer of its own, as a job that is started again does.
import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readCheckpoint } from "../../src/horovod/elastic/checkpoint.ts";
import { restoreSnapshot } from "../../src/horovod/elastic/snapshot.ts";
import { noise, withHorovod } from "../support/horovod.ts";
import { suite } from "../support/suite.ts";

const withCheckpoint = (body) => async (world) => {
  const folder = await world.broadcast(world.pe === 0 && mkdtempSync(join(tmpdir(), "phyllo-resume-")), 0);
  await body(world, join(folder, "run.ckpt"));
  await world.barrier();
  if (world.pe === 0) rmSync(folder, { recursive: true });
};

const compressing = (compression_type, compression_params, more) => ({
  gradient_compression: { compression_type, compression_params, ...more },
});

/** Trains up to step `end`, with a new optimizer every `epoch` steps, and resolves to the weights. */
function train(world, config, end, options, epoch = Infinity) {
  return withHorovod(world, config, (hvd) =>
    hvd.elastic(
      { step: 0, w: new Float32Array(40) },
      async (state, commit) => {
        const make = () => hvd.distributedOptimizer(({ w }) => state.w.set(state.w.map((x, at) => x - 0.1 * w[at])));
        for (let optimizer = make(); state.step < end; await commit()) {
          await optimizer.step({ w: Float32Array.from(noise(40, hvd.rank(), state.step), (x, at) => x + state.w[at]) });
          if (++state.step % epoch === 0) optimizer = make();
        }
        return state.w;
      },
      options,
    ),
  );
}

await suite({
  "the last commit is written when training ends": withCheckpoint(async (world, checkpoint) => {
    await train(world, {}, 5, { checkpoint, checkpointEvery: 3 });
    const { commits, snapshot, workers } = await readCheckpoint(checkpoint);
    assert.deepEqual([commits, restoreSnapshot(snapshot).step, workers], [5, 5, 0]);
  }),

  "without a checkpoint, a worker may catch its own error from train while the others return": (world) =>
    withHorovod(world, {}, async (hvd) => {
      const steps = async (_, commit) => {
        await commit();
        if (world.pe === 1) throw new Error("alone");
        return "done";
      };
      const outcome = await hvd.elastic({}, steps).catch((error) => error.message);
      assert.deepEqual((await world.allgather(outcome)).slice(0, 2), ["done", "alone"]);
    }),

  "a resumed run gives the same bits as an unbroken one": withCheckpoint(async (world, path) => {
    const configs = [
      compressing("TopK", { k: 0.1 }),
      compressing("RandomK", { k: 0.1 }, { warmup_steps: 1, compression_period: 2 }),
      { ...compressing("Quantization", { bits: 2 }), backward_passes_per_step: 2 },
      { gradient_accumulation_steps: 3 },
    ];
    for (const [index, config] of configs.entries()) {
      const options = { checkpoint: `${path}${index}`, checkpointEvery: 100 };
      for (const end of [5, 5, 7]) await train(world, config, end, options);
      assert.deepEqual(await train(world, config, 12, options), await train(world, config, 12), `${index}`);
    }
  }),

  "an optimizer that is made for each epoch resumes from the latest, and only that is saved": withCheckpoint(
    async (world, checkpoint) => {
      const [config, options] = [compressing("TopK", { k: 0.1 }), { checkpoint, checkpointEvery: 100 }];
      await train(world, config, 8, options, 3);
      assert.equal(restoreSnapshot(await (await readCheckpoint(checkpoint)).partOf(0)).size, 1);
      assert.deepEqual(await train(world, config, 12, options, 3), await train(world, config, 12, {}, 3));
    },
  ),

  "a process set's window stays in step through several resumptions": withCheckpoint(async (world, checkpoint) => {
    const run = (end, options) =>
      withHorovod(world, { backward_passes_per_step: 3 }, (hvd) => {
        const steps = async (state, commit) => {
          const set = await hvd.addProcessSet([0]);
          const optimizer = set?.distributedOptimizer(({ w }) => state.applied.push(w[0]));
          for (; state.step < end; await commit()) {
            state.step++;
            await optimizer?.step({ w: Float32Array.of(state.step) });
          }
          return hvd.broadcastObject("applied", state.applied, 0);
        };
        return hvd.elastic({ step: 0, applied: [] }, steps, options);
      });
    for (const end of [2, 3]) await run(end, { checkpoint, checkpointEvery: 100 });
    assert.deepEqual(await run(6, { checkpoint, checkpointEvery: 100 }), [1 + 2 + 3, 4 + 5 + 6]);
  }),

  "residuals are sent at once by a run that no longer compresses": withCheckpoint(async (world, checkpoint) => {
    const run = (config, gradient) =>
      withHorovod(world, config, (hvd) => {
        const step = async (_, commit) => {
          let applied = null;
          await hvd.distributedOptimizer(({ w }) => (applied = [...w])).step({ w: Float32Array.from(gradient) });
          return commit().then(() => applied);
        };
        return hvd.elastic({}, step, { checkpoint });
      });
    const topK = compressing("TopK", { k: 0.5 });
    assert.deepEqual(await run(topK, [2, 1]), [2, 0]);
    assert.deepEqual(await run({}, [0, 0]), [0, 1]);
    // A residual of another shape belongs to another optimizer.
    assert.deepEqual(await run(topK, [2, 1, 0, 3]), [2, 0, 0, 3]);
  }),

  "ties and properties last through commits and the file": withCheckpoint(async (world, checkpoint) => {
    for (const runs of [1, 2]) {
      const flat = Object.assign(new Float32Array(4), { shape: [2, 2] });
      const update = async (state, commit) => {
        state.flat[2]++;
        await commit();
        return [state.row[0], state.tied === state.flat, state.flat.shape];
      };
      const initial = { flat, row: flat.subarray(2), tied: flat };
      const seen = await withHorovod(world, {}, (hvd) => hvd.elastic(initial, update, { checkpoint }));
      assert.deepEqual(seen, [runs, true, [2, 2]]);
    }
  }),

  "another program's checkpoint is refused on all ranks, and left as it is": withCheckpoint(
    async (world, checkpoint) => {
      const other = (hvd) => hvd.elastic({ step: 0, w: new Float32Array(41) }, assert.fail, { checkpoint });
      const refuses = async (message) => {
        const before = readFileSync(checkpoint);
        await withHorovod(world, {}, (hvd) => assert.rejects(other(hvd), { kind: "configuration", message }));
        assert.deepEqual(readFileSync(checkpoint), before);
        await world.barrier();
      };
      await train(world, {}, 1, { checkpoint });
      await refuses(/state\.w is Float32Array\[40\] in the checkpoint, but Float32Array\[41\] in this program/);
      if (world.pe === 0) copyFileSync(join(import.meta.dir, "../fixtures/checkpoint-format-1.bin"), checkpoint);
      await world.barrier();
      await refuses(/state\.step is in this program, but not in the checkpoint/);
    },
  ),

  "a job resumes from format 1, and goes on in format 2": withCheckpoint(async (world, checkpoint) => {
    if (world.pe === 0) copyFileSync(join(import.meta.dir, "../fixtures/checkpoint-format-1.bin"), checkpoint);
    const initial = { progress: { epoch: 0, position: 0 }, weights: new Float32Array(3), seen: new Map() };
    const nextEpoch = async (state, commit) => {
      state.progress.epoch++;
      await commit();
      return [state.progress.epoch, state.price];
    };
    for (const epoch of [3, 4]) {
      const seen = await withHorovod(world, {}, (hvd) => hvd.elastic(initial, nextEpoch, { checkpoint }));
      assert.deepEqual(seen, [epoch, { $: 5 }]);
    }
    assert.equal((await readCheckpoint(checkpoint)).commits, 44);
  }),

  "a format 1 that may be another program's is resumed from, and a copy is kept": withCheckpoint(
    async (world, checkpoint) => {
      const fixture = join(import.meta.dir, "../fixtures/checkpoint-format-1.bin");
      if (world.pe === 0) copyFileSync(fixture, checkpoint);
      const commitOnce = (state, commit) => commit().then(() => state.weights);
      const weights = await withHorovod(world, {}, (hvd) =>
        hvd.elastic({ weights: [0, 0, 0] }, commitOnce, { checkpoint }),
      );
      assert.deepEqual(weights, Float32Array.of(1.5, -2, Number.NaN));
      assert.deepEqual(readFileSync(`${checkpoint}.commit-42`), readFileSync(fixture));
    },
  ),

  "a write that fails leaves the workers in step, though they have parts to send": withCheckpoint(
    async (world, path) => {
      const checkpoint = join(`${path}.d`, "run.ckpt");
      await withHorovod(world, compressing("Fp16"), (hvd) => {
        const step = async (_, commit) => {
          await hvd.distributedOptimizer(() => {}).step({ w: Float32Array.of(0.1) });
          if (world.pe === 0) rmSync(`${path}.d`, { recursive: true });
          await assert.rejects(commit(), { kind: "configuration", message: /cannot be written/ });
          assert.equal(await world.allreduce(1), world.size);
        };
        return hvd.elastic({}, step, { checkpoint });
      });
    },
  ),
});
