import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DistributedError } from "../../src/base/errors.ts";
import { collectiveProgress } from "../../src/collectives/index.ts";
import { registerTensorReduction } from "../../src/horovod/index.ts";
import { contextOf } from "../../src/runtime/team-context.ts";
import { StepCoordinator } from "../../src/training/index.ts";
import { range, total, using, withHorovod } from "../support/horovod.ts";
import { suite } from "../support/suite.ts";

registerTensorReduction("append digit", (sum, next) => {
  if (next[0] < 0) throw new RangeError("negative digit");
  for (const index of sum.keys()) sum[index] = 10 * sum[index] + next[index];
});

const f32 = (...values) => Float32Array.from(values);
const last = (hvd) => hvd.size() - 1;
const triangle = (hvd) => total(range(hvd.size() + 1));

/** Reduces 40 tensors of 400 bytes, in an order of each rank's own. */
async function manyTensors(hvd) {
  const order = range(40).map((index) => (index + 7 * hvd.rank()) % 40);
  const submit = async (index) => {
    const tensor = new Float32Array(100).fill(index * (hvd.rank() + 1));
    assert.equal(await hvd.allreduce(`t${index}`, tensor, { op: "sum" }), tensor);
    assert.deepEqual(tensor, new Float32Array(100).fill(index * triangle(hvd)));
  };
  await Promise.all(order.map(submit));
}

await suite({
  "each op reduces in place": using({}, async (hvd) => {
    const size = hvd.size();
    const factorial = range(size).reduce((product, rank) => product * (rank + 1), 1);
    const expected = { average: (size + 1) / 2, sum: triangle(hvd), min: 1, max: size, product: factorial };
    for (const [op, value] of Object.entries(expected)) {
      assert.deepEqual(await hvd.allreduce(op, f32(hvd.rank() + 1), { op }), f32(value));
    }
    assert.deepEqual(await hvd.allreduce("default", f32(hvd.rank() + 1)), f32(expected.average));
    assert.deepEqual(await hvd.allreduce("empty", f32()), f32());
    const big = await hvd.allreduce("big", BigInt64Array.of(2n ** 55n), { op: "sum" });
    assert.equal(big[0], BigInt(size) << 55n);
  }),

  "fused tensors may change their lengths and types from step to step": using({}, async (hvd) => {
    for (const lengths of [[3, 5, 2], [3, 5, 2], [3, 4, 3], [3], [3, 4, 3, 900], [0, 4, 3], [3, 5, 2]]) {
      const make = (factor) =>
        [Float32Array, Int16Array].flatMap((Type) => lengths.map((n, at) => new Type(n).fill((at + n) * factor)));
      const tensors = make(hvd.rank() + 1);
      await Promise.all(tensors.map((tensor, index) => hvd.allreduce(`t${index}`, tensor, { op: "sum" })));
      assert.deepEqual(tensors, make(triangle(hvd)));
    }
  }),

  "the hierarchical settings change no result": async (world) => {
    const run = (hierarchical) =>
      withHorovod(
        world,
        { params: { hierarchical_allreduce: hierarchical, hierarchical_allgather: hierarchical } },
        (hvd) => {
          const tensor = () => new Float32Array(50_000).map((_, index) => Math.sin(index + hvd.rank()));
          return Promise.all([hvd.allreduce("sum", tensor()), hvd.allgather("all", tensor())]);
        },
      );
    assert.deepEqual(await run(false), await run(true));
  },

  "fusion follows its settings": async (world) => {
    const exchanges = (optimizer_fusion) =>
      withHorovod(world, { optimizer_fusion }, (hvd) => manyTensors(hvd).then(() => hvd.stats().allreduceExchanges));
    assert.equal(await exchanges(null), 1);
    assert.equal(await exchanges({ fusion_threshold: 4000 }), 4);
    assert.equal(await exchanges({ fusion_buffer_size: 2000 }), 8);
    assert.equal(await exchanges({ enabled: false }), 40);
  },

  "a cycle gathers what is submitted while it lasts": using({ params: { cycle_time_ms: 60 } }, async (hvd) => {
    const first = hvd.allreduce("first", f32(1));
    await Bun.sleep(2);
    await Promise.all([first, hvd.allreduce("second", f32(1))]);
    assert.equal(hvd.stats().allreduceExchanges, 1);
  }),

  "a steady step does not sit out its cycle, and still travels as one": using({}, async (hvd, trainer) => {
    const step = async (between = () => {}) => {
      const first = hvd.allreduce("first", f32(1));
      await between();
      await Promise.all([first, hvd.allreduce("second", f32(1))]);
    };
    trainer.settings.cycleTimeMs = 60;
    for (const _ of range(2)) await step();
    // From here on, a cycle that ran its time would outlast the test.
    trainer.settings.cycleTimeMs = 3_600_000;
    for (const _ of range(3)) await step(() => Bun.sleep(2));
    assert.equal(hvd.stats().allreduceExchanges, 5);
  }),

  "a rank begins no round for a tensor that the last one settled": using({}, async (hvd, trainer) => {
    await hvd.team.barrier();
    if (hvd.rank() > 0) await Bun.sleep(60);
    const first = hvd.allreduce("first", f32(1));
    if (hvd.rank() === 0) await Bun.sleep(15);
    await Promise.all([first, hvd.allreduce("second", f32(1))]);
    await Bun.sleep(15);
    const { called, over } = collectiveProgress(contextOf(trainer.session.engine.team));
    assert.equal(called, over);
  }),

  "an array under two keys of a group is reduced once, fused or not": async (world) => {
    for (const fusion_threshold_mb of [0, 1]) {
      await withHorovod(world, { params: { fusion_threshold_mb } }, async (hvd) => {
        const tied = f32(1);
        await hvd.groupedAllreduce("tied", { a: tied, b: tied }, { op: "sum" });
        assert.deepEqual(tied, f32(hvd.size()));
      });
    }
  },

  "types, ops and kinds mix in one cycle": using({}, async (hvd) => {
    const own = hvd.rank() + 1;
    const calls = [
      () => hvd.allreduce("a", Int32Array.of(own), { op: "sum" }),
      () => hvd.allreduce("b", Int32Array.of(own), { op: "max" }),
      () => hvd.allreduce("c", Float64Array.of(own), { op: "sum" }),
      () => hvd.broadcast("d", Int32Array.of(own), 0),
      () => hvd.broadcast("e", Int32Array.of(own), last(hvd)),
      () => hvd.allreduce("f", Int32Array.of(-own), { op: "sum" }),
    ];
    const started =
      hvd.rank() % 2
        ? calls
            .toReversed()
            .map((call) => call())
            .reverse()
        : calls.map((call) => call());
    const results = (await Promise.all(started)).map((tensor) => tensor[0]);
    assert.deepEqual(results, [triangle(hvd), hvd.size(), triangle(hvd), 1, hvd.size(), -triangle(hvd)]);
  }),

  "tensors match across cycles, whatever the cache holds": async (world) => {
    for (const cache_capacity of [0, 3, 100]) {
      await withHorovod(world, { params: { cache_capacity, cycle_time_ms: 0 } }, async (hvd) => {
        for (const step of range(4)) {
          const submit = async (index) => {
            await Bun.sleep(Bun.hash.xxHash32(`${step} ${index} ${hvd.rank()}`) % 5);
            const tensor = new Float32Array(1 + (step >> 1)).fill(index);
            assert.equal((await hvd.allreduce(`t${index}`, tensor, { op: "sum" })).at(-1), index * hvd.size());
          };
          await Promise.all(range(8).map(submit));
        }
      });
    }
  },

  "steady steps skip the negotiation, and statistics count what happened": using({}, async (hvd) => {
    for (const _ of range(5)) await manyTensors(hvd);
    const { allreduceTimeSec, ...counts } = hvd.stats();
    assert.ok(allreduceTimeSec > 0);
    assert.deepEqual(counts, {
      allreduceOps: 200,
      allreduceExchanges: 5,
      compressedBytes: 80_000,
      uncompressedBytes: 80_000,
      compressionRatio: 1,
      negotiations: 1,
      cacheHits: 160,
      elasticEvents: 0,
      timelineEvents: 0,
    });
  }),

  "a mismatch rejects on every rank, cached or not, and spares the rest": using({}, async (hvd) => {
    if (hvd.size() === 1) return;
    const odd = hvd.rank() === last(hvd);
    await hvd.allreduce("w", f32(1, 2));
    const mismatches = [
      [() => hvd.allreduce("w", f32(1, 2, 3)), /f32\[2\], but rank \d+ submitted allreduce \(average\) of f32\[3\]/],
      [() => hvd.allreduce("w", new Float64Array(2)), /f64\[2\]/],
      [() => hvd.allreduce("w", f32(1, 2), { op: "max" }), /\(max\)/],
      [() => hvd.broadcast("w", f32(1, 2), 0), /broadcast from root 0/],
      [() => hvd.groupedAllreduce("w", { x: f32(1, 2) }), /'w\/x' as f32\[2\]/],
    ];
    for (const [call, message] of mismatches) {
      const bystander = hvd.allreduce("fine", f32(3));
      const expected = { kind: "parallelism", strategy: "data", pes: [last(hvd)], message };
      await assert.rejects(odd ? call() : hvd.allreduce("w", f32(1, 2)), expected);
      assert.deepEqual(await bystander, f32(3));
    }
  }),

  "one rank's bad argument rejects on all": using({}, async (hvd) => {
    const flat = f32(1, 2, 3);
    await hvd.groupedAllreduce("apart", [flat.subarray(1), flat.subarray(0, 1), flat.subarray(2, 2)]);
    const bad = [
      [() => hvd.allreduce("x", [1]), "tensor", /must be a typed array/],
      [() => hvd.allreduce("x", new Int32Array(1)), "tensor", /i32 elements have no average/],
      [() => hvd.allreduce("x", f32(1), { op: "mean" }), "tensor", /one of average, sum, min, max, product/],
      [() => hvd.allreduce("x", f32(1), "sum"), "tensor", /options of an allreduce must be an object/],
      [() => hvd.allreduce("x", f32(1), { average: false }), "tensor", /has no option 'average'/],
      [() => hvd.groupedAllreduce("x", new Map()), "tensor", /record or array/],
      [() => hvd.groupedAllreduce("x", { flat, row: flat.subarray(2) }), "tensor", /'x\/flat' and 'x\/row' overlap/],
      [() => hvd.broadcast("x", f32(1), hvd.size()), "topology", /the root must be a rank/],
      [() => hvd.alltoall("x", f32(1), [2]), "tensor", /add up to 1/],
    ];
    for (const [call, kind, message] of bad) {
      await assert.rejects(hvd.rank() === 0 ? call() : hvd.allreduce("x", f32(1)), { kind, message, pes: [0] });
    }
    const pending = hvd.allreduce("twice", f32(1));
    await assert.rejects(hvd.allreduce("twice", f32(1)), /still pending/);
    await assert.rejects(hvd.allreduce(f32(1)), /takes a name/);
    await pending;
  }),

  "allgather, alltoall, groups, parameters and objects": using({}, async (hvd) => {
    const [rank, ranks] = [hvd.rank(), range(hvd.size())];
    const repeated = (value, count) => new Array(count).fill(value);
    const gathered = await hvd.allgather("g", Int16Array.from(repeated(rank, rank)));
    assert.deepEqual(gathered, Int16Array.from(ranks.flatMap((from) => repeated(from, from))));
    const even = await hvd.alltoall("even", f32(...ranks.map((to) => 10 * rank + to)));
    assert.deepEqual(even.data, f32(...ranks.map((from) => 10 * from + rank)));
    const uneven = await hvd.alltoall("uneven", f32(...ranks.flatMap((to) => repeated(rank, to))), ranks);
    assert.deepEqual(uneven, {
      data: f32(...ranks.flatMap((from) => repeated(from, rank))),
      counts: ranks.map(() => rank),
    });

    const pairs = [
      ["a", f32(1)],
      ["b", Int8Array.of(2, 3)],
    ];
    const group = await hvd.groupedAllreduce("group", Object.fromEntries(rank % 2 ? pairs.reverse() : pairs), {
      op: "sum",
    });
    assert.deepEqual(group, { a: f32(hvd.size()), b: Int8Array.of(2 * hvd.size(), 3 * hvd.size()) });
    const [named, listed] = [{ w: f32(rank, rank), b: f32(-rank) }, [Uint8Array.of(rank)]];
    await Promise.all([hvd.broadcastParameters(named, last(hvd)), hvd.broadcastParameters(listed, 0)]);
    assert.deepEqual([named, listed], [{ w: f32(last(hvd), last(hvd)), b: f32(-last(hvd)) }, [Uint8Array.of(0)]]);

    await assert.rejects(hvd.broadcastObject("o", { unsendable() {} }, 0), DistributedError);
    assert.deepEqual(await hvd.broadcastObject("o", new Map([[1, rank]]), last(hvd)), new Map([[1, last(hvd)]]));
    assert.deepEqual(
      await hvd.allgatherObject("all", { rank }),
      ranks.map((from) => ({ rank: from })),
    );
  }),

  "custom ops fold in rank order": using({ custom_ops: { digits: "append digit" } }, async (hvd) => {
    const digits = Number(
      range(hvd.size())
        .map((rank) => (rank % 9) + 1)
        .join(""),
    );
    const result = await hvd.allreduce("d", Float64Array.of((hvd.rank() % 9) + 1), { op: "digits" });
    assert.deepEqual(result, Float64Array.of(digits));
    if (hvd.size() > 1) await assert.rejects(hvd.allreduce("d", f32(-1), { op: "digits" }), RangeError);
  }),

  "the program's own collectives never mix with the engine's": using({}, async (hvd) => {
    const early = hvd.rank() === 0 && hvd.allreduce("x", f32(1));
    await Bun.sleep(3);
    assert.equal(await hvd.team.allreduce(1), hvd.size());
    assert.deepEqual(await (early || hvd.allreduce("x", f32(1))), f32(1));
  }),

  "process sets work apart, with the same names": using({}, async (hvd) => {
    const members = range(hvd.size()).filter((rank) => rank % 2 === 0);
    const set = await hvd.addProcessSet(members);
    const all = hvd.allreduce("x", f32(1), { op: "sum" });
    assert.equal(set === null, hvd.rank() % 2 === 1);
    if (set) {
      assert.deepEqual([set.ranks, set.rank(), set.size()], [members, hvd.rank() / 2, members.length]);
      assert.deepEqual(await set.allreduce("x", f32(hvd.rank()), { op: "sum" }), f32(total(members)));
      await set.free();
      await assert.rejects(set.allreduce("x", f32(1)), { kind: "runtime" });
    }
    assert.deepEqual(await all, f32(hvd.size()));
    await hvd.addProcessSet([0]);
  }),

  "ranks that have joined add nothing, and the last is named": using({}, async (hvd) => {
    const size = hvd.size();
    for (const _ of range(2)) {
      // Rank 0 has the most steps, and the last rank has none.
      for (let active = size - 1; active > hvd.rank(); active--) {
        const [mean, least, product, gathered] = await Promise.all([
          hvd.allreduce("mean", f32(size)),
          hvd.allreduce("least", Uint8Array.of(5), { op: "min" }),
          hvd.allreduce("product", BigInt64Array.of(2n), { op: "product" }),
          hvd.allgather("who", f32(hvd.rank())),
        ]);
        assert.deepEqual(
          [mean[0], least[0], product[0], [...gathered]],
          [active, 5, 2n ** BigInt(active), range(active)],
        );
      }
      if (hvd.rank() === 0 && size > 1) {
        await hvd.broadcastParameters({ w: f32(1) }, 0);
        await assert.rejects(hvd.broadcast("b", f32(1), 1), /rank 1 as its root, which has joined/);
        await assert.rejects(hvd.alltoall("a", new Float32Array(size)), /cannot deliver/);
      }
      const joined = hvd.join();
      await assert.rejects(hvd.allreduce("late", f32(1)), /before this rank's join/);
      assert.equal(await joined, 0);
      await hvd.broadcastParameters({ w: f32(1) }, 0);
    }
  }),

  "a joined rank changes no min, max, product or custom op, of any type": using(
    { custom_ops: { digits: "append digit" } },
    async (hvd) => {
      const extremes = [
        Float32Array.of(-Infinity, -5, 5, Infinity, Number.NaN),
        Float64Array.of(-Number.MAX_VALUE, Number.MAX_VALUE),
        ...[Int8Array, Int16Array, Int32Array].map((Type) => {
          const limit = 2 ** (8 * Type.BYTES_PER_ELEMENT - 1);
          return Type.of(-limit, limit - 1);
        }),
        ...[Uint8Array, Uint16Array, Uint32Array].map((Type) => Type.of(0, -1)),
        BigInt64Array.of(-(2n ** 63n), 2n ** 63n - 1n),
        BigUint64Array.of(0n, 2n ** 64n - 1n),
      ];
      for (const active of [0, last(hvd)]) {
        for (const op of hvd.rank() === active ? ["min", "max", "product", "digits"] : []) {
          const copies = extremes.map((tensor) => tensor.slice());
          assert.deepEqual(await hvd.groupedAllreduce(op, copies, { op }), extremes);
        }
        await hvd.join();
      }
    },
  ),

  "a joined rank refuses what it cannot stand in for, though that is cached": using({}, async (hvd) => {
    if (hvd.size() === 1) return;
    const calls = [
      [() => hvd.broadcastParameters({ w: f32(7) }, 0), /rank 0 as its root, which has joined/],
      [() => hvd.broadcastObject("o", 7, 0), /rank 0 as its root, which has joined/],
      [() => hvd.alltoall("a", new Float32Array(hvd.size())), /cannot deliver to rank 0/],
    ];
    for (const [call] of calls) await call();
    await hvd.join();
    if (hvd.rank() > 0) for (const [call, message] of calls) await assert.rejects(call(), message);
    await hvd.join();
  }),

  "a failure inside one rank's engine reaches all, and they can still shut down": async (world) => {
    // The first is found before the exchange, and the second after it, when the other ranks have finished.
    for (const early of [true, false]) {
      await withHorovod(world, {}, async (hvd) => {
        const broken = Object.assign(f32(1), { set: assert.fail });
        const own = hvd.rank() === last(hvd);
        const tensor = own && !early ? broken : f32(1);
        const fused = Promise.all([hvd.allreduce("a", f32(1)), hvd.allreduce("b", tensor)]);
        if (own && early) tensor.buffer.transfer();
        const expected = { kind: "runtime", pes: [last(hvd)], message: /Horovod failed on rank \d+: \w*Error/ };
        await (early || own ? assert.rejects(fused, expected) : fused);
        await assert.rejects(hvd.allreduce("later", f32(1)), expected);
      });
    }
  },

  "a worker that throws before its step's exchange does not leave the others waiting": using({}, async (hvd) => {
    const optimizer = hvd.distributedOptimizer(() => {});
    const train = async () => {
      for await (const step of new StepCoordinator(hvd.team).epoch(range(3))) {
        if (step === 1 && hvd.rank() === last(hvd)) throw new RangeError("a bad batch");
        await optimizer.step({ w: f32(1) });
      }
    };
    const left = { kind: "parallelism", pes: [last(hvd)], message: /left its loop without submitting 'optimizer 0'/ };
    await assert.rejects(train(), hvd.rank() === last(hvd) ? RangeError : left);
    assert.equal(await optimizer.step({ w: f32(1) }), true);
  }),

  "a rank that ends early fails what the others wait for": using({}, async (hvd) => {
    if (hvd.rank() === 0) return;
    const expected = { kind: "parallelism", pes: [0] };
    await assert.rejects(hvd.allreduce("x", f32(1)), { ...expected, message: /rank 0 ended without submitting 'x'/ });
    await assert.rejects(hvd.join(), { ...expected, message: /rank 0 ended without calling join/ });
  }),

  "shutdown finishes pending work": async (world) => {
    const tensor = f32(1);
    await withHorovod(world, {}, (hvd) => void hvd.allreduce("x", tensor, { op: "sum" }));
    assert.deepEqual(tensor, f32(world.size));
  },

  "a stall past its limit rejects, naming who lacks what": using(
    { stall_check: { warning_time_seconds: 0, shutdown_time_seconds: 0.05 } },
    async (hvd) => {
      if (hvd.size() === 1) return;
      const message = /"a" is missing from rank 0|"b" is missing from ranks? 1/;
      await assert.rejects(hvd.allreduce(hvd.rank() ? "a" : "b", f32(1)), { kind: "communication", message });
      await assert.rejects(hvd.allreduce("later", f32(1)), { kind: "communication" });
    },
  ),

  "a commit keeps its place among collectives, and fails on all ranks or none": using({}, async (hvd) => {
    const folder = await hvd.team.broadcast(hvd.rank() === 0 && mkdtempSync(join(tmpdir(), "phyllo-commit-")), 0);
    const largest = () => hvd.team.allreduce(10 + hvd.rank(), "max");
    const train = async (state, commit) => {
      assert.deepEqual(await Promise.all([commit(), largest()]), [undefined, 10 + last(hvd)]);
      state.bad = hvd.rank() === last(hvd) ? train : null;
      await assert.rejects(commit(), { kind: "tensor", message: /state.bad is a function/ });
      state.bad = null;
      if (hvd.rank() === 0) rmSync(folder, { recursive: true });
      await assert.rejects(commit(), { kind: "configuration", message: /cannot be written/ });
      return largest();
    };
    assert.equal(await hvd.elastic({}, train, { checkpoint: join(folder, "run.ckpt") }), 10 + last(hvd));
  }),

  "a commit while another rank is in join() is an error, and not a hang": using({}, async (hvd) => {
    if (hvd.size() === 1) return;
    const train = async (_, commit) => {
      if (hvd.rank() > 0) return commit();
      const message = /rank [1-9]\d* called commit\(\) while rank 0 was in join\(\)/;
      await assert.rejects(hvd.join(), { kind: "parallelism", message });
      await commit();
    };
    await hvd.elastic({}, train);
  }),

  "ranks must agree on their settings": async (world) => {
    if (world.size === 1) return;
    const config = { backward_passes_per_step: world.pe === 1 ? 2 : 1 };
    const message = /backward_passes_per_step, but rank 0 has 1 and rank 1 has 2/;
    await assert.rejects(withHorovod(world, config, assert.fail), { kind: "configuration", message });
  },
});
