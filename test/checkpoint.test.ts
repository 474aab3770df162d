import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { prepareCheckpoint, readCheckpoint, writeCheckpoint } from "../src/horovod/elastic/checkpoint.ts";
import { outlineOf } from "../src/horovod/elastic/fit.ts";
import { restoreSnapshot, takeSnapshot } from "../src/horovod/elastic/snapshot.ts";

const fixture = (format) => join(import.meta.dir, `fixtures/checkpoint-format-${format}.bin`);
const STATE_1 = {
  progress: { epoch: 2, position: 96 },
  weights: Float32Array.of(1.5, -2, Number.NaN),
  counts: BigInt64Array.of(-1n),
  odd: [-0, -Infinity, undefined, null, 10n ** 30n, "naïve \ud800", new Date(86_400_000)],
  seen: new Map([["a", new Set([1])]]),
  price: { $: 5 },
};
const flat = Object.assign(Int16Array.of(1, 2, 3, 4), { shape: [2, 2] });
const STATE_2 = { ...STATE_1, flat, tied: flat, row: flat.subarray(2) };
const OUTLINE = outlineOf({ progress: { epoch: 0, position: 0 }, weights: new Float32Array(3), seen: new Map() });
const optimizersOf = (rank) => {
  const [sums, residuals] = [1, 2].map((value) => new Map([["w", Float32Array.of(value, rank)]]));
  return new Map([["optimizer 0", { set: "", passes: 1, sums, residuals, exchanges: 7 }]]);
};
const CHECKPOINT = {
  commits: 42,
  snapshot: takeSnapshot(STATE_2),
  initial: OUTLINE,
  workers: 2,
  partOf: async (rank) => takeSnapshot(optimizersOf(rank)),
};

const folder = mkdtempSync(join(tmpdir(), "phyllo-checkpoint-"));
afterAll(() => rmSync(folder, { recursive: true }));

test("format 1 is read", async () => {
  const { commits, snapshot, initial, workers } = await readCheckpoint(fixture(1));
  expect([commits, restoreSnapshot(snapshot), initial, workers]).toStrictEqual([42, STATE_1, undefined, 0]);
});

test("format 2 is read", async () => {
  const { commits, snapshot, initial, workers, partOf } = await readCheckpoint(fixture(2));
  const state = restoreSnapshot(snapshot);
  expect([commits, state, initial, workers]).toStrictEqual([42, STATE_2, OUTLINE, 2]);
  state.row[0] = 9;
  expect([state.tied === state.flat, state.flat[2], state.flat.shape]).toEqual([true, 9, [2, 2]]);
  expect(restoreSnapshot(await partOf(1))).toStrictEqual(optimizersOf(1));
});

test("a checkpoint is written in format 2, and leaves nothing else behind", async () => {
  const path = join(folder, "new/run.ckpt");
  await prepareCheckpoint(path);
  expect(await readCheckpoint(path)).toBeUndefined();
  for (const name of ["run.ckpt.0123456789ab.partial", "run.ckpt.notes"]) writeFileSync(join(folder, "new", name), "");
  await prepareCheckpoint(path);
  await writeCheckpoint(path, CHECKPOINT);
  expect(readFileSync(path)).toEqual(readFileSync(fixture(2)));
  expect(readdirSync(join(folder, "new")).sort()).toEqual(["run.ckpt", "run.ckpt.notes"]);
});

test("one behind a symbolic link is written to the link's target, which need not exist yet", async () => {
  const link = join(folder, "link.ckpt");
  symlinkSync("shared/run.ckpt", link);
  await prepareCheckpoint(link);
  for (const commits of [1, 2]) await writeCheckpoint(link, { ...CHECKPOINT, commits });
  expect(readlinkSync(link)).toBe("shared/run.ckpt");
  expect((await readCheckpoint(join(folder, "shared/run.ckpt"))).commits).toBe(2);
});

test("a worker's part is never taken from a later commit", async () => {
  const path = join(folder, "replaced.ckpt");
  await writeCheckpoint(path, CHECKPOINT);
  const { partOf } = await readCheckpoint(path);
  await writeCheckpoint(path, { ...CHECKPOINT, commits: 43 });
  await expect(partOf(0)).rejects.toThrow("was replaced while it was being read");
});

test.each([
  [1, 1],
  [2, 7],
])("one of format %d that is cut short or changed is refused and left as it is", async (format, stride) => {
  const [good, path] = [readFileSync(fixture(format)), join(folder, "bad.ckpt")];
  const refuses = async (bytes, problem) => {
    writeFileSync(path, bytes);
    expect((await readCheckpoint(path).catch((error) => error)).message).toMatch(problem);
    expect(readFileSync(path).equals(bytes)).toBe(true);
  };
  for (let at = 0; at < good.length; at += stride) {
    await refuses(good.subarray(0, at), "is truncated");
    await refuses(Buffer.from(good).fill(good[at] ^ 1, at, at + 1), /not a Phyllo|has format|truncated|checksum/);
  }
  await refuses(good.subarray(0, good.lastIndexOf("PHYLLOCK")), "is truncated");
  await refuses(Buffer.concat([good, Buffer.of(10)]), "checksum does not match");
  await refuses(Buffer.from(good).fill(3, 8, 9), "has format 3, but this version of Phyllo reads formats 1 and 2");
  await expect(readCheckpoint(folder)).rejects.toThrow("cannot be read");
});
