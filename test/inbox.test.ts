import { expect, test } from "bun:test";
import assert from "node:assert/strict";
import fc from "fast-check";
import { DistributedError } from "../src/base/errors.ts";
import { deserialize } from "../src/codec/index.ts";
import { FLOAT64, HANDLE } from "../src/codec/wire.ts";
import { Inbox } from "../src/messages/inbox.ts";
import { Outbox } from "../src/messages/outbox.ts";
import * as wire from "../src/messages/wire.ts";
import { byMatrix } from "./support/matrix.ts";

const FRAME_BYTES = 65_536;

/** The frames that an outbox makes of some records. */
function framesOf(records) {
  const frames = [];
  const submit = (_, bytes, length) => {
    for (let at = 0; at < length; at += FRAME_BYTES) frames.push(bytes.slice(at, Math.min(at + FRAME_BYTES, length)));
  };
  const box = new Outbox({ opened() {}, wroteLarge() {}, submit }, 0);
  const tally = { sent: 0 };
  let inRuns = 0;
  for (const { id, call, payload, object } of records) {
    if (object) {
      box.putArgument(id << 8, object);
      continue;
    }
    const numbered = call === wire.NO_CALL ? 0 : wire.NUMBERED;
    const [a, b = 0, c = 0] = payload;
    const count = Array.isArray(payload) && !numbered ? payload.length : 0;
    const runHead = (id << 8) | (wire.SEND_RUN + count);
    if (count >= 1 && count <= 3) {
      if (!box.addToRun(runHead, count, a, b, c)) box.beginRun(runHead, tally, count, a, b, c);
      inRuns++;
    } else if (Array.isArray(payload)) box.putNumbers((id << 8) | numbered | wire.SEND_NUMBERS, call, payload);
    else box.putBytes((id << 8) | numbered | wire.SEND_VALUE, call, payload);
  }
  box.close();
  expect(tally.sent).toBe(inRuns);
  return frames;
}

/** Feeds frames from PE 3, and checks that the sink is never lent anything outside them. */
function read(frames) {
  const records = [];
  const buffer = new ArrayBuffer(FRAME_BYTES + 16);
  let limit = 0;
  const bytesOf = (bytes, start, end) => {
    expect(end).toBeLessThanOrEqual(bytes.buffer === buffer ? limit : bytes.length);
    return bytes.slice(start, end);
  };
  const numbersCall = (_, id, call, words, start, count) => {
    expect(8 * (start + count)).toBeLessThanOrEqual(limit);
    records.push({ id, call, payload: [...words.subarray(start, start + count)] });
  };
  const sink = {
    numbersCall,
    numbersRun(source, id, words, start, count, repeats) {
      for (let i = 0; i < repeats; i++) numbersCall(source, id, wire.NO_CALL, words, start + i * count, count);
    },
    objectsRun(_, id, run) {
      records.push({ id, object: run.next() });
      return 1;
    },
    value: (_, id, call, ...bytes) => records.push({ id, call, payload: bytesOf(...bytes) }),
    replyValue: (_source, _call, _failed, ...bytes) => bytesOf(...bytes),
    bind() {},
    passed() {},
    probe() {},
    replyNumber() {},
    marker() {},
  };
  const inbox = new Inbox(buffer, 0, sink, sink);
  for (const frame of frames) {
    new Uint32Array(buffer).set([3, frame.length]);
    new Uint8Array(buffer).set(frame, 8);
    limit = 8 + frame.length;
    inbox.fill(8 * Math.ceil(limit / 8));
    while (inbox.busy) inbox.read(3);
  }
  return records;
}

const recordsOf = (sizes) =>
  fc.array(
    fc.record({
      id: fc.nat(wire.MAX_BINDINGS - 1),
      call: fc.integer({ min: wire.NO_CALL, max: 3 }),
      payload: fc.oneof(
        fc.array(fc.double(), { maxLength: wire.MAX_NUMBERS }),
        sizes.map((length) => new Uint8Array(length).fill(length)),
      ),
    }),
    { minLength: 1 },
  );

test("records of any size come out as they went in", () => {
  const sizes = fc.oneof(fc.nat(40), fc.integer({ min: 32_740, max: 32_780 }), fc.nat(200_000));
  const roundTrip = (records) => void expect(read(framesOf(records))).toEqual(records);
  fc.assert(fc.property(recordsOf(sizes), roundTrip), { seed: 1, numRuns: 100 });
});

test("runs of like sends come out one by one, whatever lies between them", () => {
  const send = fc.record({
    id: fc.nat(1),
    call: fc.constantFrom(wire.NO_CALL, wire.NO_CALL, 7),
    payload: fc.array(fc.double(), { maxLength: 4 }),
  });
  const runs = fc.array(fc.tuple(send, fc.integer({ min: 1, max: 400 })), { minLength: 1, maxLength: 12 });
  const roundTrip = (groups) => {
    const records = groups.flatMap(([first, repeats]) =>
      Array.from({ length: repeats }, (_, i) => ({ ...first, payload: first.payload.map((x) => x + i) })),
    );
    expect(read(framesOf(records))).toEqual(records);
  };
  fc.assert(fc.property(runs, roundTrip), { seed: 3, numRuns: 40 });
});

/** As `read`, with the objects that travelled alone decoded too. */
const readObjects = (frames) =>
  read(frames).map((record) => {
    const { id, payload } = record;
    if (!(payload instanceof Uint8Array)) return record;
    return { id, object: deserialize(payload, 0, payload.length, { source: 3, borrowed: null }) };
  });

const field = fc.oneof(
  fc.constantFrom(undefined, null, false, true, Number.NaN, -0, "", "a", "b", "π", "long ".repeat(300), 7n),
  fc.double(),
  fc.constantFrom([1, "a"], { inner: "a" }, Int16Array.of(1, 2, 3), new Date(0)),
);

const likeObjects = fc
  .tuple(
    fc.nat(1),
    fc.shuffledSubarray(["x", "y", "name", "0", "__proto__"], { maxLength: 3 }),
    fc.array(fc.array(field, { minLength: 3, maxLength: 3 }), { minLength: 1, maxLength: 8 }),
    fc.integer({ min: 1, max: 60 }),
  )
  .map(([id, keys, rows, repeats]) =>
    rows.flatMap((row) =>
      new Array(repeats).fill({ id, object: Object.fromEntries(keys.map((key, i) => [key, row[i]])) }),
    ),
  );

test("runs of like objects come out one by one, whatever lies between them", () => {
  const numbers = fc.record({ id: fc.nat(1), call: fc.constantFrom(wire.NO_CALL, 7), payload: fc.constant([1, 2]) });
  const between = fc.array(
    numbers.map((record) => ({ ...record })),
    { maxLength: 2 },
  );
  const roundTrip = (groups) => {
    const records = groups.flat();
    const got = readObjects(framesOf(records));
    assert.deepEqual(got, records);
    const keysOf = ({ object }) => Object.keys(object ?? {});
    assert.deepEqual(got.map(keysOf), records.map(keysOf));
  };
  fc.assert(fc.property(fc.array(fc.oneof(likeObjects, between), { maxLength: 8 }), roundTrip), {
    seed: 4,
    numRuns: byMatrix(40, 150),
  });
});

const particles = (count) =>
  Array.from({ length: count }, (_, index) => ({ id: 1, object: { id: index, name: "ion", up: true } }));

test("each further like object takes a word a value", () => {
  const bytesOf = (count) => framesOf(particles(count))[0].length;
  expect(bytesOf(13) - bytesOf(3)).toBe(10 * 3 * 8);
});

test("an object does not join a run by a key that it inherits", () => {
  const records = [...particles(3), { id: 1, object: { id: 3, name: "ion" } }];
  let frames: unknown;
  Object.prototype.up = true;
  try {
    frames = framesOf(records);
  } finally {
    delete Object.prototype.up;
  }
  assert.deepEqual(readObjects(frames), records);
});

test("a damaged run of objects gives objects or a communication error, and ends", () => {
  const [clean] = framesOf(particles(4));
  let errors = 0;
  for (let at = 4; at < clean.length; at++) {
    for (let byte = 0; byte < 256; byte += byMatrix(3, 1)) {
      try {
        assert.ok(read([clean.with(at, byte)]).length <= clean.length / 8);
      } catch (error) {
        assert.ok(error instanceof DistributedError, error);
        assert.deepEqual([error.kind, error.pes], ["communication", [3]]);
        errors++;
      }
    }
  }
  expect(errors).toBeGreaterThan(byMatrix(300, 1000));
});

test("damage that looks like a handle in a run is not unpacked", () => {
  const [frame] = framesOf([0.5, 1.5].map((x) => ({ id: 1, object: { x } })));
  frame.set([HANDLE, 0, 0, 1], frame.indexOf(FLOAT64));
  expect(() => read([frame])).toThrow("a value from PE 3 is corrupt: it has a handle where none can be");
});

test("a truncated frame is an error that names its sender", () => {
  for (const call of [2, wire.NO_CALL]) {
    const [frame] = framesOf([{ id: 1, call, payload: [1, 2, 3] }]);
    for (let length = 1; length < frame.length; length++) {
      expect(() => read([frame.slice(0, length)])).toThrow("PE 3 sent a corrupt frame");
    }
  }
});

test("a corrupt frame gives records within its bounds, or a communication error", () => {
  let errors = 0;
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 6 });
  const survive = (records, changes) => {
    const frames = framesOf(records);
    for (const [at, byte] of changes) frames[0][at % Math.min(frames[0].length, 48)] = byte;
    try {
      read([...frames, ...frames]);
    } catch (error) {
      expect(error).toBeInstanceOf(DistributedError);
      expect([error.kind, error.pes]).toEqual(["communication", [3]]);
      errors++;
    }
  };
  fc.assert(fc.property(recordsOf(fc.nat(40)), damage, survive), { seed: 2, numRuns: 1500 });
  expect(errors).toBeGreaterThan(100);
});
