// What the tests of arrays share: a model of the arithmetic, and arrays of every kind and layout.
import assert from "node:assert/strict";
import {
  AtomicArray,
  DistributedError,
  GlobalLockArray,
  LocalLockArray,
  ReadOnlyArray,
  UnsafeArray,
} from "../../src/index.ts";

export const KINDS = {
  atomic: AtomicArray,
  unsafe: UnsafeArray,
  readOnly: ReadOnlyArray,
  localLock: LocalLockArray,
  globalLock: GlobalLockArray,
};
/** The kinds on which no update is lost. */
export const SAFE_KINDS = ["atomic", "localLock", "globalLock"];
export const LAYOUTS = ["block", "cyclic", { blockSize: 3 }, "uneven"];
export const TYPED = {
  i8: Int8Array,
  u8: Uint8Array,
  i16: Int16Array,
  u16: Uint16Array,
  i32: Int32Array,
  u32: Uint32Array,
  i64: BigInt64Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};
export const DTYPES = Object.keys(TYPED);
export const OPS = ["store", "add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"];

const bitsOf = (dtype) => Number(dtype.slice(1));

/** A value of the type, made from any bigint. */
export function fromWord(dtype, word) {
  if (dtype.startsWith("f")) {
    const value = [Number.NaN, -0, Infinity][Number(word) - 7] ?? Number(word % 100_000n) / 8;
    return dtype === "f32" ? Math.fround(value) : value;
  }
  const wrapped = (dtype.startsWith("i") ? BigInt.asIntN : BigInt.asUintN)(bitsOf(dtype), word);
  return bitsOf(dtype) === 64 ? wrapped : Number(wrapped);
}

const ARITHMETIC = {
  store: (_, b) => b,
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  rem: (a, b) => a % b,
  min: (a, b) => (typeof a === "number" ? Math.min(a, b) : [a, b][Number(b < a)]),
  max: (a, b) => (typeof a === "number" ? Math.max(a, b) : [a, b][Number(b > a)]),
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
  shl: (a, b, bits) => a << (b & BigInt(bits - 1)),
  shr: (a, b, bits) => a >> (b & BigInt(bits - 1)),
};

export function combine(dtype, op, a, b) {
  if (dtype === "f64") return ARITHMETIC[op](a, b);
  if (dtype === "f32") return Math.fround(ARITHMETIC[op](a, b));
  return fromWord(dtype, ARITHMETIC[op](BigInt(a), BigInt(b), bitsOf(dtype)));
}

/** Collective. An array with the given elements. An uneven one has nothing on PE 1, and more on each later PE. */
export function makeArray(team, kind, layout, elements) {
  const dtype = DTYPES.find((dtype) => elements instanceof TYPED[dtype]);
  if (layout !== "uneven") {
    return KINDS[kind].create(team, dtype, elements.length, { distribution: layout, fill: (index) => elements[index] });
  }
  const start = (pe) => Math.floor(elements.length * ((pe === 1 ? Math.min(2, team.size) : pe) / team.size) ** 2);
  return KINDS[kind].fromLocal(team, dtype, elements.slice(start(team.pe), start(team.pe + 1)));
}

/** Seeded 32-bit numbers. */
export function random(seed) {
  let state = seed;
  return () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    const again = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return (again ^ (again >>> 15)) >>> 0;
  };
}

/** The call throws or rejects with a DistributedError of that kind and message. */
export function refuses(call, kind, pattern) {
  return assert.rejects(
    async () => call(),
    (error) => {
      assert.ok(error instanceof DistributedError, error);
      assert.match(error.message, pattern);
      assert.equal(error.kind, kind);
      return true;
    },
  );
}

/** Keeps JavaScript busy, with no await, until `done`. */
export function spinUntil(done, limitMs = 20_000) {
  const deadline = performance.now() + limitMs;
  while (!done()) {
    assert.ok(performance.now() < deadline, "the other PEs did not finish while this one was busy");
    Bun.sleepSync(1);
  }
}
