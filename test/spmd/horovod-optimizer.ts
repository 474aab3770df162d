import assert from "node:assert/strict";
import { DistributedError } from "../../src/base/errors.ts";
import { noise, range, total, using, withHorovod } from "../support/horovod.ts";
import { suite } from "../support/suite.ts";

const COMPRESSORS = [
  ["Fp16"],
  ["TopK", { k: 0.07 }],
  ["RandomK", { k: 0.1 }],
  ["Threshold", { threshold: 0.9 }],
  ["Bernoulli", { probability: 0.1 }],
  ["Gaussian"],
  ["Quantization"],
  ["Quantization", { bits: 1 }],
  ["Quantization", { bits: 13 }],
];

const compressing = (compression_type, compression_params, more = {}) => ({
  gradient_compression: { compression_type, compression_params, ...more },
});

const gradientsOf = (rank, step) => ({
  weights: Float32Array.from(noise(1100, "weights", rank, step)),
  bias: Float32Array.from(noise(3, "bias", rank, step)),
  empty: new Float32Array(0),
  doubles: noise(70, "doubles", rank, step),
});

/** An optimizer, and the list of all that it has applied. */
function recording(hvd) {
  const applied = [];
  return { applied, optimizer: hvd.distributedOptimizer((gradients) => applied.push(gradients)) };
}

async function assertSameEverywhere(hvd, value) {
  for (const other of await hvd.team.allgather(value)) assert.deepEqual(other, value);
}

function assertClose(actual, expected, tolerance, what) {
  assert.equal(actual.length, expected.length);
  const worst = Math.max(0, ...Array.from(actual, (value, index) => Math.abs(value - expected[index])));
  assert.ok(worst <= tolerance, `${what} is off by ${worst}`);
}

/** `stepsOf` gives each rank's number of steps, and rank 0 has the most. */
async function assertNothingLost(hvd, stepsOf, what) {
  const { applied, optimizer } = recording(hvd);
  const own = range(stepsOf(hvd.rank())).map((step) => gradientsOf(hvd.rank(), step));
  for (const gradients of own) await optimizer.step(gradients);
  await hvd.join();
  const history = await hvd.team.broadcast(applied, 0);
  assert.deepEqual(applied, history.slice(0, applied.length));
  const residuals = optimizer.residuals();
  for (const [key, { length }] of Object.entries(gradientsOf(0, 0))) {
    const sum = (steps) => Float64Array.from({ length }, (_, index) => total(steps.map((step) => step[key][index])));
    const due = await hvd.team.allreduce(
      sum(own).map((value, index) => value - residuals[key][index]),
      "mean",
    );
    assertClose(sum(history), due, key === "doubles" ? 1e-12 : 1e-5, `${what} ${key}`);
  }
}

/** The gradient of a logistic regression's mean loss. */
function logisticGradient(weights, rows) {
  const gradient = new Float32Array(weights.length);
  for (const row of rows) {
    const error = 1 / (1 + Math.exp(-total(row.map((x, index) => x * weights[index])))) - Number(row[0] > row[1]);
    for (const [index, x] of row.entries()) gradient[index] += (error * x) / rows.length;
  }
  return gradient;
}

await suite({
  "training matches one process on the joined batch": using({}, async (hvd) => {
    const [replica, single] = [new Float32Array(20), new Float32Array(20)];
    const descend = (weights, gradient) => weights.set(weights.map((weight, index) => weight - 0.5 * gradient[index]));
    const optimizer = hvd.distributedOptimizer(({ w }) => descend(replica, w));
    for (const step of range(20)) {
      const rowsOf = (rank) => range(4).map((row) => noise(20, step, rank, row));
      assert.equal(await optimizer.step({ w: logisticGradient(replica, rowsOf(hvd.rank())) }), true);
      descend(single, logisticGradient(single, range(hvd.size()).flatMap(rowsOf)));
    }
    assert.ok(single[0] > 0.3);
    assertClose(replica, single, 1e-5, "the model");
    await assertSameEverywhere(hvd, replica);
  }),

  "passes are summed, and their sums averaged": using(
    { backward_passes_per_step: 2, gradient_accumulation_steps: 3 },
    async (hvd) => {
      const { applied, optimizer } = recording(hvd);
      const w = new Float32Array(1);
      for (const pass of range(12)) {
        assert.equal(await optimizer.step({ w: w.fill(pass) }), pass % 6 === 5);
        assert.equal(w[0], pass);
      }
      assert.deepEqual(applied, [{ w: Float32Array.of(15 / 3) }, { w: Float32Array.of(51 / 3) }]);
      assert.equal(hvd.stats().allreduceExchanges, 2);
    },
  ),

  "ranks close their windows together after a bad pass, and after a join": using(
    { backward_passes_per_step: 2 },
    async (hvd) => {
      const { applied, optimizer } = recording(hvd);
      const step = (value) => optimizer.step({ w: Float32Array.of(value * hvd.size()) });
      if (hvd.rank() === 0) await assert.rejects(optimizer.step({ w: undefined }), { kind: "tensor" });
      else await step(0);
      assert.equal(await step(1), true);
      if (hvd.rank() === 0) await step(100);
      await hvd.join();
      assert.deepEqual([await step(0), await step(1)], [false, true]);
      assert.deepEqual(applied, [{ w: Float32Array.of(hvd.size()) }, { w: Float32Array.of(100 + hvd.size()) }]);
    },
  ),

  "what was sent plus the residual is the sum of the gradients": async (world) => {
    for (const [type, parameters] of COMPRESSORS) {
      await withHorovod(world, compressing(type, parameters), async (hvd) => {
        await assertNothingLost(hvd, () => 3, type);
        assert.ok(hvd.stats().compressionRatio < 0.51, `${type} has the ratio ${hvd.stats().compressionRatio}`);
      });
    }
  },

  "every element's gradient is sent in the end, however plain the tensor": async (world) => {
    const gradients = {
      scalar: Float32Array.of(1),
      pair: Float64Array.of(1, -2),
      constant: new Float32Array(10).fill(1),
      alternating: Float32Array.from(range(10), (index) => 1 + (index % 2)),
      nearlyEqual: Float32Array.from(range(10), (index) => (index < 1 ? 0 : 1 + index / 1000)),
      spike: Float32Array.of(9, 1, 1, 1),
    };
    // The random ones get a larger share, so that the steps suffice.
    const random = [
      ["RandomK", { k: 0.5 }],
      ["Bernoulli", { probability: 0.5 }],
    ];
    const chosen = COMPRESSORS.filter(([type]) => !random.some(([other]) => other === type));
    for (const [type, parameters] of [...chosen, ...random, ["Gaussian", { sigma: 50 }]]) {
      await withHorovod(world, compressing(type, parameters), async (hvd) => {
        const { applied, optimizer } = recording(hvd);
        for (const _ of range(32)) await optimizer.step(gradients);
        for (const [key, values] of Object.entries(gradients)) {
          const sent = Array.from(values, (_, index) => total(applied.map((step) => step[key][index])));
          const starved = sent.filter((sum, index) => Math.abs(sum) < Math.abs(values[index]));
          assert.deepEqual(starved, [], `${type} ${key}`);
        }
      });
    }
  },

  "nothing is lost with uneven data, a period and a warm-up": async (world) => {
    for (const [type, parameters] of [COMPRESSORS[1], COMPRESSORS[2], COMPRESSORS[6]]) {
      const config = compressing(type, parameters, { compression_period: 2, warmup_steps: 1 });
      await withHorovod(world, config, async (hvd) => {
        await assertNothingLost(hvd, (rank) => (rank === 0 ? 5 : 3), type);
        const { applied, optimizer } = recording(hvd);
        for (const step of range(3)) await optimizer.step(gradientsOf(hvd.rank(), step));
        await assertSameEverywhere(hvd, applied);
      });
    }
  },

  "the byte counts are those of the payloads": async (world) => {
    const w = Float32Array.from({ length: 1000 }, (_, index) => index);
    const sizes = [
      [["None"], 4000],
      [["Fp16"], 2000],
      [["TopK", { k: 0.007 }], 4 + 7 * 8],
      [["TopK", { k: 0.0071 }], 4 + 8 * 8],
      [["RandomK"], 10 * 4],
      [["Threshold", { threshold: 500 }], 4 + 1000 / 8 + 500 * 4],
      [["Quantization", { bits: 3 }], 2 * 4 + 375],
    ];
    // No element of `w` is 3 deviations above the mean, where 3 of 1000 normal values would be.
    sizes.push([["Gaussian", { sigma: 3 }], 4 + 3 * 8]);
    for (const [compressor, bytes] of sizes) {
      await withHorovod(world, compressing(...compressor), async (hvd) => {
        await recording(hvd).optimizer.step({ w });
        const { compressedBytes, uncompressedBytes, compressionRatio } = hvd.stats();
        assert.deepEqual([compressedBytes, uncompressedBytes, compressionRatio], [bytes, 4000, bytes / 4000]);
        assert.deepEqual(await hvd.allreduce("never compressed", w.slice(), { op: "max" }), w);
      });
    }
  },

  "only every Nth exchange after the warm-up is compressed": using(
    compressing("Fp16", null, { compression_period: 3, warmup_steps: 2 }),
    async (hvd) => {
      const { optimizer } = recording(hvd);
      const sizes = [];
      for (const _ of range(8)) {
        await optimizer.step({ w: Float32Array.of(0.1) });
        sizes.push(hvd.stats().compressedBytes - total(sizes));
      }
      assert.deepEqual(sizes, [4, 4, 4, 4, 2, 4, 4, 2]);
    },
  ),

  "random positions are shared, and new each step": async (world) => {
    for (const type of ["RandomK", "Bernoulli"]) {
      await withHorovod(world, compressing(type), async (hvd) => {
        const { applied, optimizer } = recording(hvd);
        for (const _ of range(2)) await optimizer.step({ w: new Float32Array(20_000).fill(1) });
        const [first, second] = applied.map(({ w }) => [...w.keys()].filter((index) => w[index] !== 0));
        assert.ok(first.every((index) => applied[0].w[index] === 1));
        assert.ok(Math.abs(first.length - 200) <= (type === "RandomK" ? 0 : 50));
        assert.ok(second.filter((index) => first.includes(index)).length < 15);
      });
    }
  },

  "a NaN or an infinity shows at once, and only then": async (world) => {
    for (const [type, parameters] of COMPRESSORS.slice(0, 7)) {
      await withHorovod(world, compressing(type, parameters), async (hvd) => {
        const { applied, optimizer } = recording(hvd);
        for (const step of range(3)) {
          const weights = Float32Array.from(noise(50, hvd.rank(), step));
          if (step === 1 && hvd.rank() === hvd.size() - 1) weights.set([Number.NaN, -Infinity], 7);
          await optimizer.step({ weights });
        }
        const odd = applied.map(({ weights }) => [...weights.entries()].filter(([, value]) => !Number.isFinite(value)));
        assert.deepEqual(odd.map(String), ["", "7,NaN,8,-Infinity", ""], type);
        assert.ok(optimizer.residuals().weights.every(Number.isFinite));
      });
    }
  },

  "shared scratch space changes no result": async (world) => {
    const run = (memory_optimization) =>
      withHorovod(world, compressing("TopK", { k: 0.1 }, { memory_optimization }), async (hvd) => {
        const { applied, optimizer } = recording(hvd);
        for (const step of range(2)) await optimizer.step(gradientsOf(hvd.rank(), step));
        return applied;
      });
    assert.deepEqual(await run(true), await run(false));
  },

  "two optimizers keep apart": using(compressing("TopK", { k: 0.5 }), async (hvd) => {
    const [first, second] = [recording(hvd), recording(hvd)];
    const steps = [
      () => first.optimizer.step({ w: Float32Array.of(2, 1) }),
      () => second.optimizer.step({ w: Float32Array.of(3, 4) }),
    ];
    await Promise.all((hvd.rank() % 2 ? steps.reverse() : steps).map((step) => step()));
    assert.deepEqual([first.applied, second.applied], [[{ w: Float32Array.of(2, 0) }], [{ w: Float32Array.of(0, 4) }]]);
  }),

  "bad gradients on one rank reject on all, and leave no trace": using(compressing("Fp16"), async (hvd) => {
    const { applied, optimizer } = recording(hvd);
    const good = { w: Float32Array.of(1) };
    const stepWith = (bad) => optimizer.step(hvd.rank() === 0 ? bad : good);
    await assert.rejects(stepWith({ w: [1] }), { kind: "tensor", message: /must be a Float32Array/ });
    if (hvd.size() > 1) {
      await assert.rejects(stepWith({ w: new Float32Array(2) }), { kind: "parallelism", message: /f32\[2\]/ });
      await assert.rejects(stepWith({ ...good, extra: good.w }), { kind: "parallelism", message: /extra/ });
    }
    await optimizer.step(good);
    assert.deepEqual(applied, [good]);
  }),

  "an optimizer starts afresh in a new session": using(
    { ...compressing("TopK", { k: 0.5 }), backward_passes_per_step: 2 },
    async (hvd, trainer) => {
      const { applied, optimizer } = recording(hvd);
      const step = () => optimizer.step({ w: Float32Array.of(3, 2) });
      for (const _ of range(3)) await step();
      const pending = hvd.allreduce("x", new Float32Array(1));
      trainer.detach(new DistributedError("network", "a worker was lost"));
      await assert.rejects(pending, /a worker was lost/);
      await assert.rejects(step(), /a worker was lost/);
      await trainer.attach(hvd.team);
      assert.deepEqual([await step(), await step()], [false, true]);
      assert.deepEqual(applied, [{ w: Float32Array.of(6, 0) }, { w: Float32Array.of(6, 0) }]);
    },
  ),
});
