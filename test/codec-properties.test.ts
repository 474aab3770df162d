import { expect, test } from "bun:test";
import assert from "node:assert/strict";
import fc from "fast-check";
import { DistributedError } from "../src/base/errors.ts";
import { decode, encode } from "../src/codec/index.ts";

const arrival = { source: 3, borrowed: null };
const read = (bytes) => decode(bytes, 0, bytes.length, arrival);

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
function refuses(bytes) {
  try {
    read(bytes);
    return false;
  } catch (error) {
    assert.ok(error instanceof DistributedError, error);
    assert.deepEqual([error.kind, error.pes], ["communication", [3]]);
    return true;
  }
}

test("any value makes the round trip, alone and in the general form", () => {
  const roundTrip = (sent) => {
    assert.deepEqual(read(encode(sent, [])), sent);
    assert.deepEqual(read(encode(new Map([[0, sent]]), [])).get(0), sent);
  };
  fc.assert(fc.property(value, roundTrip), { seed: 1, numRuns: 1000 });
});

test("keys and strings that differ in one character are never mistaken for each other", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "b"), minLength: 6, maxLength: 7 });
  const roundTrip = (sent) => assert.deepEqual(read(encode(sent, [])), sent);
  const object = fc.dictionary(text, text, { maxKeys: 2, noNullPrototype: true });
  fc.assert(fc.property(fc.array(object), roundTrip), { seed: 5, numRuns: 1000 });
});

test("an encoding that is cut short or has bytes added is refused", () => {
  const check = (sent, cut) => {
    const bytes = encode(sent, []);
    return refuses(bytes.subarray(0, cut % bytes.length)) && refuses(Uint8Array.of(...bytes, 0));
  };
  fc.assert(fc.property(value, fc.nat(), check), { seed: 2, numRuns: 500 });
});

test("damaged encodings and noise give a value or a communication error", () => {
  const error = Object.assign(new AggregateError([new DOMException("a")], "b"), { stack: "c" });
  const samples = [error, ...fc.sample(value, { seed: 3, numRuns: 200 })].map((sent) => encode(sent, []));
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 });
  let refused = 0;
  const damage = (sample, changes, noise) => {
    const bytes = sample.slice();
    for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
    for (const input of [bytes, noise, Uint8Array.of(0xff, ...noise)]) refused += Number(refuses(input));
  };
  const sample = fc.oneof(fc.constant(samples[0]), fc.constantFrom(...samples));
  fc.assert(fc.property(sample, edits, fc.uint8Array(), damage), { seed: 4, numRuns: 5000 });
  expect(refused).toBeGreaterThan(10_000);
});

test.each([
  ["an array of 4 billion", [0xff, 0x9a, 0xff, 0xff, 0xff, 0xff, 0], "cut short"],
  ["4 GB of attached bytes", [0xff, 0x83, 10, 0, 0x1a, 0xff, 0xff, 0xff, 0xff], "cut short"],
  ["an array without end", [0xff, 0x9f, 0], "no tag"],
  ["a CBOR extension", [0xff, 0xd8, 27, 0x81, 0], "no tag"],
  ["endless nesting in the general form", [0xff, ...Array(100_000).fill(0x81)], "nests too deeply"],
  ["endless nesting in the compact form", Array(1000).fill([0xe9, 1, 0]).flat(), "nests too deeply"],
  ["a compact __proto__ key", [0xea, 10, 0, 9, ...Buffer.from("__proto__"), 0xe1], "malformed"],
  ["a key that runs past the list of keys", [0xea, 2, 0, 2, 0x61, 0x62, 0xe1], "malformed"],
  ["an unknown handle", [0xec, 0, 0, 199], "no handle type 199"],
])("bytes that claim %s are refused", (_, bytes, problem) => {
  expect(() => read(Uint8Array.from(bytes))).toThrow(problem);
});
