import { afterAll, describe, expect, test } from "bun:test";
import { mkdtempSync, readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { prepareCheckpoint, readCheckpoint, writeCheckpoint } from "../src/horovod/elastic/checkpoint.ts";
import { ElasticSampler } from "../src/horovod/elastic/sampler.ts";
import { restoreSnapshot, takeSnapshot } from "../src/horovod/elastic/snapshot.ts";

const SEEDED = { seed: 8, numRuns: 200 };
const FIXTURE = join(import.meta.dir, "fixtures/checkpoint-format-1.bin");
const FIXTURE_STATE = {
  progress: { epoch: 2, position: 96 },
  weights: Float32Array.of(1.5, -2, Number.NaN),
  counts: BigInt64Array.of(-1n),
  odd: [-0, -Infinity, undefined, null, 10n ** 30n, "naïve \ud800", new Date(86_400_000)],
  seen: new Map([["a", new Set([1])]]),
  price: { $: 5 },
};

const folder = mkdtempSync(join(tmpdir(), "phyllo-checkpoint-"));
afterAll(() => rmSync(folder, { recursive: true }));

describe("a snapshot", () => {
  test("gives back any state as it was", () => {
    const extras = { withBigInt: true, withDate: true, withMap: true, withSet: true, withTypedArray: true };
    const key = fc.oneof(fc.string(), fc.constantFrom("$", "__proto__", "toJSON", "value"));
    const states = fc.object({ ...extras, withNullPrototype: true, key });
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

describe("a checkpoint", () => {
  test("of format 1 is still read", async () => {
    const { commits, snapshot } = await readCheckpoint(FIXTURE);
    expect([commits, restoreSnapshot(snapshot)]).toStrictEqual([42, FIXTURE_STATE]);
  });

  test("is written in format 1, and leaves nothing else behind", async () => {
    const path = join(folder, "new/run.ckpt");
    await prepareCheckpoint(path);
    expect(await readCheckpoint(path)).toBeUndefined();
    for (const name of ["run.ckpt.0123456789ab.partial", "run.ckpt.notes"])
      writeFileSync(join(folder, "new", name), "");
    await prepareCheckpoint(path);
    await writeCheckpoint(path, { commits: 42, snapshot: takeSnapshot(FIXTURE_STATE) });
    expect(readFileSync(path)).toEqual(readFileSync(FIXTURE));
    expect(readdirSync(join(folder, "new")).sort()).toEqual(["run.ckpt", "run.ckpt.notes"]);
  });

  test("behind a symbolic link is written to the link's target, which need not exist yet", async () => {
    const link = join(folder, "link.ckpt");
    symlinkSync("shared/run.ckpt", link);
    await prepareCheckpoint(link);
    for (const commits of [1, 2]) await writeCheckpoint(link, { commits, snapshot: takeSnapshot({}) });
    expect(readlinkSync(link)).toBe("shared/run.ckpt");
    expect((await readCheckpoint(join(folder, "shared/run.ckpt"))).commits).toBe(2);
  });

  test("that is cut short or changed at any byte is refused and left as it is", async () => {
    const [good, path] = [readFileSync(FIXTURE), join(folder, "bad.ckpt")];
    const refuses = async (bytes, problem) => {
      writeFileSync(path, bytes);
      expect((await readCheckpoint(path).catch((error) => error)).message).toMatch(problem);
      expect(readFileSync(path).equals(bytes)).toBe(true);
    };
    for (let at = 0; at < good.length; at++) {
      await refuses(good.subarray(0, at), "is truncated");
      await refuses(Buffer.from(good).fill(good[at] ^ 1, at, at + 1), /not a Phyllo|has format|truncated|checksum/);
    }
    await refuses(Buffer.concat([good, Buffer.of(10)]), "checksum does not match");
    await refuses(Buffer.from(good).fill(2, 8, 9), "has format 2, but this version of Phyllo reads format 1");
    await expect(readCheckpoint(folder)).rejects.toThrow("cannot be read");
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
