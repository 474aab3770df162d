import { describe, expect, test } from "bun:test";
import fc from "fast-check";
import { checkFit, outlineOf } from "../src/horovod/elastic/fit.ts";
import { ElasticSampler } from "../src/horovod/elastic/sampler.ts";
import { restoreSnapshot, takeSnapshot } from "../src/horovod/elastic/snapshot.ts";

const SEEDED = { seed: 8, numRuns: 200 };
const extras = { withBigInt: true, withDate: true, withMap: true, withSet: true, withTypedArray: true };
const key = fc.oneof(fc.string(), fc.constantFrom("$", "__proto__", "toJSON", "value", "constructor", "size"));
const states = fc.object({ ...extras, withNullPrototype: true, key });
const copyOf = (state) => restoreSnapshot(takeSnapshot(state));

describe("a snapshot", () => {
  test("gives back any state as it was", () => {
    const holds = (state) => expect(restoreSnapshot(takeSnapshot(state))).toStrictEqual(state);
    fc.assert(fc.property(states, holds), SEEDED);
  });

  test("shares no memory with the state or with its copies", () => {
    const whole = Float64Array.of(1, 2, 3);
    const snapshot = takeSnapshot({ view: whole.subarray(1), bytes: Buffer.from("ab"), buffer: whole.buffer });
    whole.fill(0);
    restoreSnapshot(snapshot).view.fill(9);
    const expected = { view: Float64Array.of(2, 3), bytes: Buffer.from("ab"), buffer: Float64Array.of(1, 2, 3).buffer };
    expect(restoreSnapshot(snapshot)).toStrictEqual(expected);
  });

  test("keeps an object that appears twice as one, and stores it once", () => {
    const [embedding, layer, list] = [new Float32Array(10_000), { bias: [1] }, []];
    const state = { input: embedding, a: layer, b: [layer, list], index: new Map([[layer, embedding]]), 0: list };
    const copy = copyOf(state);
    expect(copy).toStrictEqual(state);
    expect(copy.b[0]).toBe(copy.a);
    expect(copy.b[1]).toBe(copy[0]);
    expect(copy.index.get(copy.a)).toBe(copy.input);
    expect(takeSnapshot(state).length).toBeLessThan(41_000);
    const doubled = Array.from({ length: 60 }).reduce((inner) => [inner, inner], [1]);
    expect(takeSnapshot(doubled).length + outlineOf(doubled).size).toBeLessThan(5000);
  });

  test("keeps views of one buffer tied, however they overlap", () => {
    const types = fc.constantFrom(Uint8Array, Int16Array, Float32Array, BigInt64Array, DataView, ArrayBuffer);
    const bytesOf = (view) => new Uint8Array(view.buffer ?? view, view.byteOffset ?? 0, view.byteLength);
    const holds = (cuts) => {
      const { buffer } = Uint8Array.from({ length: 128 }, (_, index) => index);
      const views = cuts.map(([Type, start, length]) =>
        Type === ArrayBuffer ? buffer : new Type(buffer, start * (Type.BYTES_PER_ELEMENT ?? 1), length),
      );
      const copies = copyOf(copyOf(views));
      expect(copies.map((copy) => copy.constructor)).toEqual(views.map((view) => view.constructor));
      for (const index of views.keys()) {
        expect(copies.map(bytesOf)).toEqual(views.map(bytesOf));
        for (const list of [views, copies]) bytesOf(list[index]).fill(200 + index);
      }
      expect(copies.map(bytesOf)).toEqual(views.map(bytesOf));
    };
    fc.assert(fc.property(fc.array(fc.tuple(types, fc.nat(8), fc.nat(8)), { maxLength: 5 }), holds), SEEDED);
  });

  test("stores only the bytes that its views cover", () => {
    const flat = new Float32Array(10_000);
    expect(takeSnapshot([flat.subarray(0, 1), flat.subarray(9999)]).length).toBeLessThan(300);
    expect(takeSnapshot([flat, flat.subarray(1), flat.buffer]).length).toBeLessThan(41_000);
  });

  test("keeps a typed array's own properties", () => {
    const grad = Float32Array.of(3, 4);
    const weights = Object.assign(Float32Array.of(1, 2), { shape: [1, 2], grad });
    const copy = copyOf({ weights, grad, raw: Object.assign(new ArrayBuffer(1), { name: "raw" }) });
    expect([[...copy.weights], copy.weights.shape, copy.raw.name]).toEqual([[1, 2], [1, 2], "raw"]);
    expect(copy.weights.grad).toBe(copy.grad);
    expect(() => takeSnapshot({ w: Object.assign(grad, { backward() {} }) })).toThrow("state.w.backward is a function");
  });

  test("refuses what would come back changed, and says where it is", () => {
    const cycle = { layers: [] };
    cycle.layers.push(cycle);
    const deep = Array.from({ length: 600 }).reduce((inner) => ({ inner }), {});
    expect(() => takeSnapshot({ model: { layers: [new (class Dense {})()] } })).toThrow(
      "state.model.layers[0] is an instance of Dense",
    );
    expect(() => takeSnapshot({ loss() {} })).toThrow("state.loss is a function");
    for (const bare of [[1], new Map(), new Set(), new Date(0)]) {
      expect(() => takeSnapshot({ w: Object.assign(bare, { shape: 1 }) })).toThrow('state.w has the property "shape"');
    }
    expect(() => takeSnapshot(cycle)).toThrow("state.layers[0] makes a cycle");
    expect(() => takeSnapshot(deep)).toThrow("nested more than 500");
  });
});

describe("a saved state", () => {
  const model = { weights: new Float32Array(4), layers: [{ bias: new Float32Array(2) }], step: 0, name: "a" };
  const fit = (initial, saved, from) => checkFit(initial, copyOf(saved), from && copyOf(outlineOf(from)));

  test("fits the program that it came from, whatever training made of it", () => {
    const holds = (initial, changes) => {
      for (const saved of [changes, { ...initial, ...changes }]) {
        expect(fit(copyOf(initial), saved, initial)).toMatchObject({ doubts: [], extended: false });
      }
    };
    fc.assert(fc.property(states, states, holds), SEEDED);
  });

  test.each([
    [{ weights: new Float32Array(5) }, "state.weights is Float32Array[4] in the checkpoint, but Float32Array[5] in"],
    [{ weights: new Float64Array(4) }, "state.weights is Float32Array[4] in the checkpoint, but Float64Array[4] in"],
    [{ layers: [{ bias: [0, 0] }] }, "state.layers[0].bias is Float32Array[2] in the checkpoint, but Array in"],
    [{ step: 0n }, "state.step is number in the checkpoint, but bigint in this program"],
    [{ "learning rate": 1 }, 'state["learning rate"] is in this program, but not in the checkpoint'],
    [{ layers: [{ other: null }] }, "state.layers[0].bias is in the checkpoint, but not in this program"],
  ])("of another program is refused with the path: %#", (changes, message) => {
    expect(() => fit({ ...model, ...changes }, model, model)).toThrow(message);
  });

  test("fits placeholders, longer and shorter lists, and an initial that has caught up with it", () => {
    for (const weights of [null, undefined, [], {}, new Map(), new Set(), new Float64Array(0)]) {
      expect(fit({ ...model, weights }, model, model).doubts).toEqual([]);
    }
    const grown = { ...model, weights: new Float32Array(9), layers: [...model.layers, ...model.layers], best: 1 };
    expect(fit(grown, grown, model).doubts).toEqual([]);
    expect(fit({ ...model, layers: grown.layers }, model, model).doubts).toEqual([]);
  });

  test("gains a placeholder that is new in the program", () => {
    const saved = copyOf(model);
    expect(checkFit({ ...model, losses: [] }, saved, outlineOf(model)).extended).toBe(true);
    expect(saved).toEqual({ ...model, losses: [] });
  });

  test("with no record of its initial is refused only for what training would not do", () => {
    const { name, ...nameless } = model;
    expect(fit(model, { ...model, layers: [], best: 1 }).doubts).toEqual([]);
    const converted = [new Float32Array(9), new Float64Array(4), [1, 2, 3, 4], []].map((weights) => ({ weights }));
    for (const changes of [...converted, { step: { epoch: 1 } }]) {
      expect(fit(model, { ...model, ...changes }).doubts).toHaveLength(1);
    }
    expect(fit(model, nameless).doubts).toHaveLength(1);
    expect(fit({ phase: { warmup: 9 } }, { phase: { decay: 0.5 } }).doubts).toHaveLength(1);
    expect(() => fit(model, { ...model, weights: new Float64Array(5) })).toThrow("state.weights is Float64Array[5]");
    expect(() => fit(model, { ...model, layers: [{ gain: 1 }] })).toThrow("state.layers[0].bias is in this program");
    expect(() => fit(model, { ...nameless, title: name })).toThrow("state.name is in this program, but not");
  });
});

describe("the elastic sampler", () => {
  test("deals each sample once an epoch, whatever the workers do between steps", () => {
    const sizes = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1 });
    const holds = (samples, batchSize, sizes, shuffle) => {
      let progress = { epoch: 3, position: 0 };
      const dealt = [];
      for (let step = 0; progress.epoch === 3; step++) {
        const size = sizes[step % sizes.length];
        const copies = Array.from({ length: size }, (_, rank) => {
          const copy = { ...progress };
          const sampler = new ElasticSampler({ rank: () => rank, size: () => size }, samples, { shuffle });
          const batch = sampler.batches(copy, batchSize).next().value ?? [];
          expect(batch.length).toBeLessThanOrEqual(batchSize);
          dealt.push(...batch);
          return copy;
        });
        progress = copies[0];
        expect(copies).toEqual(Array(size).fill(progress));
      }
      expect(shuffle ? dealt.sort((a, b) => a - b) : dealt).toEqual([...Array(samples).keys()]);
      expect(progress).toEqual({ epoch: 4, position: 0 });
    };
    fc.assert(fc.property(fc.nat(80), fc.integer({ min: 1, max: 7 }), sizes, fc.boolean(), holds), SEEDED);
  });

  test("orders each epoch anew, and refuses progress from another data set", () => {
    const sampler = new ElasticSampler({ rank: () => 0, size: () => 1 }, 50);
    const progress = { epoch: 0, position: 0 };
    expect([...sampler.batches(progress, 50)]).not.toEqual([...sampler.batches(progress, 50)]);
    expect(() => [...sampler.batches({ epoch: 0, position: 51 }, 5)]).toThrow("the data set has only 50");
    expect(() => [...sampler.batches(progress, 0)]).toThrow("a batch size must be");
  });
});
