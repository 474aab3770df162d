import { afterAll, expect, test } from "bun:test";
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DistributedError } from "../src/base/errors.ts";
import { loadCommit } from "../src/horovod/elastic/checkpoint-io.ts";
import { restoreSnapshot, takeSnapshot } from "../src/horovod/elastic/snapshot.ts";
import { fuzzRounds, Mutator, withinBounds } from "./support/mutations.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-fuzz-"));
afterAll(() => rmSync(folder, { recursive: true }));

const INITIAL = takeSnapshot({ progress: { epoch: 0, position: 0 }, weights: new Float32Array(3), seen: new Map() });
const FILES = [1, 2].map((format) => readFileSync(join(import.meta.dir, `fixtures/checkpoint-format-${format}.bin`)));

/** Each record of a file: its header up to the length, its JSON text and its data. */
function recordsOf(file) {
  if (file.length === 0) return [];
  const [end, textEnd] = [60 + file.readUInt32LE(20), 64 + file.readUInt32LE(60)];
  const record = { head: file.subarray(0, 20), text: file.subarray(64, textEnd), data: file.subarray(textEnd, end) };
  return [record, ...recordsOf(file.subarray(end))];
}

/** The file of these records, with the right lengths and checksums. */
function fileOf(records) {
  const sealed = records.flatMap(({ head, text, data, body = bodyOf(text, data) }) => {
    const header = Buffer.concat([head], 28);
    header.writeUInt32LE(body.length, 20);
    return [header, new Bun.CryptoHasher("sha256").update(header).update(body).digest(), body];
  });
  return Buffer.concat(sealed);
}

function bodyOf(text, data) {
  return Buffer.concat([Buffer.from(Uint32Array.of(text.length).buffer), text, data]);
}

/** Resolves to the refusal's message, or to undefined if all of the file can be used. */
async function load(bytes) {
  const path = join(folder, "run.ckpt");
  writeFileSync(path, bytes);
  const loaded = await loadCommit(path, INITIAL).catch((error) => error);
  if (loaded instanceof Error) {
    assert.ok(loaded instanceof DistributedError && loaded.kind === "configuration", loaded);
    assert.match(loaded.message, /^the checkpoint .* It was left as it is/s);
    assert.doesNotMatch(loaded.message, /is not (a function|an object|iterable)|call stack|Out of memory/);
    return loaded.message;
  }
  const { snapshot, commits, workers, partOf } = loaded.checkpoint;
  assert.ok(Number.isSafeInteger(commits) && Number.isSafeInteger(workers));
  assert.equal(typeof restoreSnapshot(snapshot), "object");
  for (let rank = 0; rank < workers; rank++) {
    const part = await partOf(rank);
    for (const { sums, residuals, passes } of part.length > 0 ? restoreSnapshot(part).values() : []) {
      assert.ok(passes >= 0 && [...sums.values(), ...residuals.values()].every(ArrayBuffer.isView));
    }
  }
  return undefined;
}

const TYPES = ["shared", "same", "number", "bigint", "Date", "Map", "Set", "Object", "dictionary", "ArrayBuffer"];
const NODES = [null, true, -1, 0, 1, 3, 0.5, 4e9, 1e15, "", "1", "length", "__proto__", [], [[]], [[1, 2]], {}];
NODES.push(...TYPES, "DataView", "Buffer", "Float64Array", ...TYPES.map(($) => ({ $ })));
const KEYS = ["$", "value", "id", "offset", "bytes", "buffer", "bufferBytes", "start", "properties"];
const TOKENS = [...NODES, ...KEYS].map((node) => Buffer.from(JSON.stringify(node)));

/** Replaces, adds or removes one node, so that the text stays JSON. */
function mutateTree(mutator, text) {
  const parents = [];
  JSON.parse(`[${text}]`, (_, node) => (typeof node === "object" && node ? parents.push(node) && node : node));
  const parent = mutator.pick(parents);
  const key = mutator.pick([...Object.keys(parent), mutator.pick(KEYS)]);
  parent[key] = structuredClone(mutator.pick([undefined, mutator.pick(parents), ...NODES]));
  return Buffer.from(JSON.stringify(parents.at(-1)[0] ?? null));
}

test("a mutated checkpoint is refused clearly or can be used, even with its checksums mended", async () => {
  for (const file of FILES) expect([fileOf(recordsOf(file)), await load(file)]).toEqual([file, undefined]);
  const mutator = new Mutator(16);
  const rounds = fuzzRounds(600);
  const outcomes = { loaded: 0, checksum: 0, contents: 0 };
  for (let round = 0; round < rounds; round++) {
    const file = mutator.pick(FILES);
    const records = recordsOf(file);
    const record = mutator.pick(records);
    const way = mutator.below(8);
    if (way === 1) record.head = mutator.mutate(record.head, TOKENS).subarray(0, 20);
    if (way === 2) record.body = mutator.mutate(bodyOf(record.text, record.data), TOKENS);
    if (way === 3) record.text = mutator.mutate(record.text, TOKENS);
    for (let edits = way > 3 ? 1 + (way & 1) : 0; edits > 0; edits--) record.text = mutateTree(mutator, record.text);
    await withinBounds(async () => {
      const refusal = await load(way === 0 ? mutator.mutate(file, TOKENS) : fileOf(records));
      outcomes[!refusal ? "loaded" : refusal.includes("checksum") ? "checksum" : "contents"]++;
    });
  }
  for (const count of Object.values(outcomes)) expect(count).toBeGreaterThan(rounds / 50);
}, 600_000);

const array = (fields) => JSON.stringify({ $: "Uint8Array", offset: 0, bytes: 4, ...fields });

test.each([
  ["bytes past the end of the data", 0, array({ bytes: 4e9 }), "an array lies outside its data"],
  ["one range of data for many buffers", 0, `[${Array(99).fill(array({}))}]`, "an array lies outside its data"],
  ["a buffer larger than any", 0, array({ buffer: 0, bufferBytes: 1e15 }), "an array lies outside its data"],
  ["half an element", 0, array({ $: "Float64Array" }), "the Float64Array has part of an element"],
  ["an object that never appeared", 0, '[{"$":"same","id":0}]', "a repeated object is malformed"],
  ["endless nesting", 0, `${"[".repeat(3000)}${"]".repeat(3000)}`, "it nests too deeply"],
  ["a state that is no object", 0, "7", "its state is malformed"],
  ["fewer than no workers", 1, '{"initial":{"$":"Map","value":[]},"workers":-1}', "its outline is malformed"],
  ["an optimizer with no residuals", 2, '{"$":"Map","value":[["a",{}]]}', "the part of rank 0 is malformed"],
])("a checkpoint that claims %s is refused as damaged", async (_, index, text, problem) => {
  const records = recordsOf(FILES[1]);
  records[index].text = Buffer.from(text);
  expect(await load(fileOf(records))).toMatch(new RegExp(`is damaged: .*${problem}`));
});
