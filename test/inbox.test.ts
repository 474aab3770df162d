import { expect, test } from "bun:test";
import fc from "fast-check";
import { DistributedError } from "../src/base/errors.ts";
import { Inbox } from "../src/messages/inbox.ts";
import { Outbox } from "../src/messages/outbox.ts";
import * as wire from "../src/messages/wire.ts";

const FRAME_BYTES = 65_536;

/** The frames that an outbox makes of some records. */
function framesOf(records) {
  const frames = [];
  const submit = (_, bytes, length) => {
    for (let at = 0; at < length; at += FRAME_BYTES) frames.push(bytes.slice(at, Math.min(at + FRAME_BYTES, length)));
  };
  const box = new Outbox({ opened() {}, submit }, 0);
  for (const { route, call, payload } of records) {
    const numbered = call === wire.NO_CALL ? 0 : wire.NUMBERED;
    const [a, b = 0, c = 0] = payload;
    const count = Array.isArray(payload) && !numbered ? payload.length : 0;
    if (count >= 1 && count <= 3) box.putFew((route << 8) | (wire.SEND_RUN + count), count, a, b, c);
    else if (Array.isArray(payload)) box.putNumbers((route << 8) | numbered | wire.SEND_NUMBERS, call, payload);
    else box.putBytes((route << 8) | numbered | wire.SEND_VALUE, call, payload);
  }
  box.close();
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
  const numbersCall = (_, route, call, words, start, count) => {
    expect(8 * (start + count)).toBeLessThanOrEqual(limit);
    records.push({ route, call, payload: [...words.subarray(start, start + count)] });
  };
  const inbox = new Inbox(buffer, 0, {
    numbersCall,
    numbersRun(source, route, words, start, count, repeats) {
      for (let i = 0; i < repeats; i++) numbersCall(source, route, wire.NO_CALL, words, start + i * count, count);
    },
    value: (_, route, call, ...bytes) => records.push({ route, call, payload: bytesOf(...bytes) }),
    replyValue: (_source, _call, _failed, ...bytes) => bytesOf(...bytes),
    route() {},
    passed() {},
    replyNumber() {},
    marker() {},
  });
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
      route: fc.nat(wire.MOST_ROUTES - 1),
      call: fc.integer({ min: wire.NO_CALL, max: 3 }),
      payload: fc.oneof(
        fc.array(fc.double(), { maxLength: wire.MOST_NUMBERS }),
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
    route: fc.nat(1),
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

test("a truncated frame is an error that names its sender", () => {
  for (const call of [2, wire.NO_CALL]) {
    const [frame] = framesOf([{ route: 1, call, payload: [1, 2, 3] }]);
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
