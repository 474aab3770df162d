import { expect, test } from "bun:test";
import assert from "node:assert/strict";
import fc from "fast-check";
import { DistributedError } from "../src/base/errors.ts";
import { deserialize, RunReader, RunWriter, serialize, serializeInto } from "../src/codec/index.ts";
import * as wire from "../src/codec/wire.ts";
import { fuzzRounds, Mutator, withinBounds } from "./support/mutations.ts";

const arrival = { source: 3, borrowed: null };
const read = (bytes) => deserialize(bytes, 0, bytes.length, arrival);

const codeUnit = fc.nat(0xffff).map((unit) => String.fromCharCode(unit));
const text = fc.oneof(fc.string(), fc.string({ unit: "binary", size: "medium" }), fc.string({ unit: codeUnit }));
const key = fc.oneof(fc.string(), text, fc.constantFrom("__proto__", "constructor", "0", "length"));
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { depthSize: "small" },
    fc.oneof(fc.constantFrom(undefined, null, true, false), fc.integer(), fc.double(), fc.maxSafeInteger(), text),
    fc.oneof(fc.bigInt(), fc.date({ noInvalidDate: true }), fc.int16Array(), fc.float64Array(), fc.bigUint64Array()),
    fc.array(tie("value"), { maxLength: 5 }),
    fc.dictionary(key, tie("value"), { maxKeys: 5 }),
    fc.array(fc.tuple(text, tie("value")), { maxLength: 3 }).map((entries) => new Map(entries)),
    fc.array(tie("value"), { maxLength: 3 }).map((items) => new Set(items)),
  ),
}));

/** Whether the bytes were refused, which they may be only in the proper way. */
function refuses(bytes, decode = read) {
  try {
    decode(bytes);
    return false;
  } catch (error) {
    assert.ok(error instanceof DistributedError, error);
    assert.deepEqual([error.kind, error.pes], ["communication", [3]]);
    return true;
  }
}

test("any value makes the round trip, alone and in a Map", () => {
  const roundTrip = (sent) => {
    assert.deepEqual(read(serialize(sent, [])), sent);
    assert.deepEqual(read(serialize(new Map([[0, sent]]), [])).get(0), sent);
  };
  fc.assert(fc.property(value, roundTrip), { seed: 1, numRuns: 1000 });
});

test("keys and strings that differ in one character are never mistaken for each other", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "b"), minLength: 6, maxLength: 7 });
  const roundTrip = (sent) => assert.deepEqual(read(serialize(sent, [])), sent);
  const object = fc.dictionary(text, text, { maxKeys: 2, noNullPrototype: true });
  fc.assert(fc.property(fc.array(object), roundTrip), { seed: 5, numRuns: 1000 });
});

test("an encoding that is cut short or has bytes added is refused", () => {
  const check = (sent, cut) => {
    const bytes = serialize(sent, []);
    return refuses(bytes.subarray(0, cut % bytes.length)) && refuses(Uint8Array.of(...bytes, 0));
  };
  fc.assert(fc.property(value, fc.nat(), check), { seed: 2, numRuns: 500 });
});

const { ARRAY, BINARY, HANDLE, INT32, NULL, OBJECT, UTF8 } = wire;
const count = (number) => [INT32, ...new Uint8Array(Int32Array.of(number).buffer)];

test("mutated values give a value or a communication error, in bounded time and memory", async () => {
  const error = Object.assign(new AggregateError([new DOMException("a")], "b"), { stack: "c" });
  const rare = [
    error,
    Object.assign(Int16Array.of(1), { shape: [1] }),
    7n ** 99n,
    Buffer.from("a"),
    new ArrayBuffer(2),
  ];
  const samples = [...rare, rare, rare, ...fc.sample(value, { seed: 3, numRuns: 60 })].map((sent) =>
    serialize(sent, []),
  );
  const tags = Array.from({ length: 32 }, (_, index) => [wire.UNDEFINED + index]);
  const tokens = [...tags, ...[-1, 2 ** 16, 2 ** 31 - 1].map(count)].map((bytes) => Uint8Array.from(bytes));
  const mutator = new Mutator(4);
  const batches = fuzzRounds(150);
  let refused = 0;
  for (let batch = 0; batch < batches; batch++) {
    await withinBounds(() => {
      for (let input = 0; input < 100; input++)
        refused += Number(refuses(mutator.mutate(mutator.pick(samples), tokens)));
    });
  }
  expect(refused / batches).toBeWithin(50, 99);
}, 600_000);

test("a mutated run of objects gives objects or a communication error, and ends", async () => {
  const { buffer } = new Float64Array(128);
  const words = { bytes: new Uint8Array(buffer), i32: new Int32Array(buffer), f64: new Float64Array(buffer) };
  const fields = [1.5, "ion", "ion", "π", null, [7n], new Date(0), Int8Array.of(1)];
  const [first, ...later] = fields.map((field, id) => ({ id, field }));
  const start = Math.ceil(serializeInto(first, [], words.bytes, 0) / 8);
  const writer = RunWriter.after(first, words.bytes[0]);
  const sample = words.bytes.slice(0, 8 * later.reduce((at, object) => writer.write(object, words, at), start));
  const reader = new RunReader(words);
  const readRun = (bytes) => {
    const objects = [];
    words.bytes.set(bytes);
    for (reader.open(3, 0, bytes.length >> 3); !reader.done; ) assert.ok(objects.push(reader.next()) < 128);
    return objects;
  };
  expect(readRun(sample)).toEqual([first, ...later]);
  const [mutator, tokens] = [new Mutator(5), [sample.subarray(-16, -8), Uint8Array.from(count(2 ** 31 - 1))]];
  for (let batch = fuzzRounds(30); batch > 0; batch--) {
    await withinBounds(() => {
      for (let input = 0; input < 100; input++) refuses(mutator.mutate(sample, tokens), readRun);
    });
  }
}, 600_000);

test("a field that has a getter, or nests to the limit, ends a run without being read", () => {
  const { buffer } = new Float64Array(1024);
  const words = { bytes: new Uint8Array(buffer), i32: new Int32Array(buffer), f64: new Float64Array(buffer) };
  const write = (field) => RunWriter.after({ field }, OBJECT).write({ field }, words, 0);
  const nest = (depth) => (depth === 0 ? 0 : [nest(depth - 1)]);
  let reads = 0;
  const counting = Object.defineProperty({}, "read", { enumerable: true, get: () => ++reads });
  expect([write(counting), reads, write(nest(1000))]).toEqual([-1, 0, -1]);
  expect(write(nest(999))).toBeGreaterThan(0);
});

test.each([
  ["an array of 2 billion", [ARRAY, ...count(2 ** 31 - 1), 0], "cut short"],
  [
    "nested arrays of a million each",
    [
      ...Array(999)
        .fill([ARRAY, ...count(1e6)])
        .flat(),
      ...new Uint8Array(1e6),
    ],
    "cut short",
  ],
  ["2 GB of raw bytes", [BINARY, 0, ...count(2 ** 31 - 1)], "cut short"],
  ["a negative length", [UTF8, ...count(-6)], "a count is malformed"],
  ["half an element", [BINARY, 1, 1, 0, 0], "the Int16Array has part of an element"],
  ["an unknown tag", [0xff], "no tag 255"],
  ["endless nesting", Array(100_000).fill([ARRAY, 1]).flat(), "nests too deeply"],
  ["a __proto__ in a list of keys", [OBJECT, 10, 0, 9, ...Buffer.from("__proto__"), NULL], "malformed"],
  ["a key that runs past the list of keys", [OBJECT, 2, 0, 2, 0x61, 0x62, NULL], "malformed"],
  ["an unknown handle", [HANDLE, 199, 0], "no handle type 199"],
])("bytes that claim %s are refused", (_, bytes, problem) =>
  withinBounds(() => expect(() => read(Uint8Array.from(bytes))).toThrow(problem)),
);
