import { describe, expect, test } from "bun:test";
import { DistributedError } from "../src/base/errors.ts";
import {
  deserialize,
  MAX_VALUE_BYTES,
  PACK,
  registerHandleType,
  serialize,
  serializeInto,
  serializeThrown,
} from "../src/codec/index.ts";

const arrival = { source: 3, borrowed: null };
const read = (bytes) => deserialize(bytes, 0, bytes.length, arrival);
const carry = (value) => read(serialize(value, []));
const aloneAndNested = (value) => [carry(value), [...carry(new Set([[value]]))][0][0]];
const nest = (depth, value) => (depth === 0 ? value : [nest(depth - 1, value)]);

function failure(action) {
  try {
    action();
  } catch (error) {
    expect(error).toBeInstanceOf(DistributedError);
    return error;
  }
  throw new Error("nothing was thrown");
}

class Token {
  constructor(...fields) {
    this.fields = fields;
  }
  [PACK]() {
    if (this.fields.length === 0) throw new DistributedError("runtime", "the token was freed");
    return { type: 9000, fields: this.fields, sent() {} };
  }
}
registerHandleType(9000, (fields, { source }) => Object.assign(new Token(...fields), { source }));

describe("values arrive intact", () => {
  const values = {
    constants: [undefined, null, true, false],
    numbers: [0, -0, 223, 224, -1, 2 ** 31 - 1, -(2 ** 31), 2 ** 31, 2 ** 32, -(2 ** 32), 0.1, NaN, -Infinity, 5e-324],
    bigints: [0n, -1n, 2n ** 63n - 1n, -(2n ** 63n), 2n ** 63n, -(2n ** 64n), 7n ** 100_000n, -(7n ** 100_000n)],
    strings: ["", "é\0ÿ", "世界", "😀", "\ud800", "a\udc00b", "\ufeffa", `\ufeff${"a".repeat(99)}`, "é".repeat(70_000)],
    "odd keys": [{ "": 1, 7: 2, constructor: 3, toJSON: 4 }, { "\ud800": 1 }, { ["k".repeat(2000)]: 1 }],
    "long text": ["\ud800".repeat(600), ["π".repeat(512), 1, "π".repeat(513), Int8Array.of(1), "a".repeat(3e6), 2]],
    "many keys": [Object.fromEntries(Array.from({ length: 20_000 }, (_, index) => [`key ${index}`, index]))],
    collections: [new Map([[{ a: 1 }, new Set([1n, "x"])]]), new Map(), [], {}, [undefined], new Date(-1e12)],
    buffers: [new ArrayBuffer(0), Uint8Array.of(1, 2).buffer, Buffer.from("abc"), new Float64Array(0)],
    "typed arrays": [Int8Array.of(-1), Uint8ClampedArray.of(3), Float16Array.of(0.5), BigInt64Array.of(-5n)],
  };
  test.each(Object.keys(values))("%s", (name) => {
    for (const value of values[name]) {
      for (const copy of aloneAndNested(value)) {
        expect(copy).toStrictEqual(value);
        if (value) expect(Object.getPrototypeOf(copy)).toBe(Object.getPrototypeOf(value));
      }
    }
  });

  test("an invalid date", () => expect(carry(new Date(NaN)).getTime()).toBeNaN());

  test("a __proto__ key stays a key", () => {
    const copy = carry(JSON.parse('{"__proto__": {"admin": true}}'));
    expect(Object.entries(copy)).toEqual([["__proto__", { admin: true }]]);
    expect(Object.getPrototypeOf(copy)).toBe(Object.prototype);
  });

  test("an object without a prototype", () => {
    const copy = carry(Object.groupBy([1, 2], String));
    expect(Object.getPrototypeOf(copy)).toBeNull();
    expect({ ...copy }).toEqual({ 1: [1], 2: [2] });
  });

  test("only the viewed elements travel, into memory of their own", () => {
    const view = new Float64Array(new SharedArrayBuffer(8000), 16, 3).fill(1.5);
    for (const value of [[view], new Set([view])]) {
      const bytes = Buffer.from(serialize(value, []));
      expect(bytes.length).toBeLessThan(64);
      const [copy] = read(bytes);
      bytes.fill(0);
      expect(copy).toStrictEqual(Float64Array.of(1.5, 1.5, 1.5));
      expect(copy.buffer.byteLength).toBe(24);
    }
  });

  test("an object that appears twice arrives as two copies", () => {
    const shared = { a: 1 };
    for (const [first, second] of aloneAndNested([shared, shared])) {
      expect(first).toEqual(second);
      expect(first).not.toBe(second);
    }
  });

  test("a large array, and a small value after it", () => {
    const rows = Array.from({ length: 30_000 }, (_, id) => ({ id, name: `row ${id}` }));
    expect(Bun.deepEquals(carry(rows), rows, true)).toBe(true);
    expect(carry(new Set([1]))).toEqual(new Set([1]));
  });
});

describe("the sender refuses", () => {
  class Point {}
  const detached = new Uint8Array(8);
  detached.buffer.transfer();
  const cases = [
    ["a function", () => {}, "is a function"],
    ["a symbol", Symbol("s"), "is a symbol"],
    ["a class instance", new Point(), "is an instance of Point"],
    ["a promise", Promise.resolve(), "is an instance of Promise"],
    ["a RegExp", /a/, "is an instance of RegExp"],
    ["a DataView", new DataView(new ArrayBuffer(1)), "is an instance of DataView"],
    ["a SharedArrayBuffer", new SharedArrayBuffer(1), "is an instance of SharedArrayBuffer"],
    ["a boxed number", Object(1), "is an instance of Number"],
    ["a subclass of Array", new (class Row extends Array {})(), "is an instance of Row"],
    ["a subclass of a typed array", new (class Pixels extends Uint8Array {})(1), "is an instance of Pixels"],
    ["an imitation Map", Object.create(Map.prototype), "is an instance of Map"],
    ["a sparse array", Object.assign([], { 0: 1, 2: 3 }), "is a sparse array, with no element 1"],
    ["an array with names", /a/.exec("a"), "has the property 'index'"],
    ["a long array with names", Object.assign(Array(99).fill(0), { unit: "m" }), "has the property 'unit'"],
    ["an array with a symbol", Object.assign([], { [Symbol("s")]: 1 }), "has the property Symbol(s)"],
    ["a symbol key", { [Symbol("s")]: 1 }, "has the property Symbol(s)"],
    ["a hidden property", Object.defineProperty({}, "id", { value: 1 }), "has the property 'id'"],
    ["a Map with a property", Object.assign(new Map(), { id: 1 }), "has the property 'id'"],
    ["a detached array", detached, "is detached"],
    ["a resizable buffer", new ArrayBuffer(1, { maxByteLength: 2 }), "is a resizable ArrayBuffer"],
  ];
  test.each(cases)("%s", (_, value, problem) => {
    const error = failure(() => serialize({ rows: [0, { "a b": value }] }, []));
    expect(error.kind).toBe("tensor");
    expect(error.message).toContain(`value.rows[1]['a b'] ${problem}`);
  });

  test("with the path through arguments, a Map and an error", () => {
    const args = [0, new Map([["k", new Error("e", { cause: Symbol() })]])];
    expect(failure(() => serializeInto(args, [], new Uint8Array(99), 0, "args")).message).toContain(
      "args[1].values()[0].cause",
    );
  });

  test("a cycle", () => {
    const tree = { kids: [{}] };
    tree.kids[0].parent = tree;
    expect(failure(() => serialize([tree], [])).message).toContain("value[0].kids[0].parent leads back to value[0].");
  });

  test("more than 1000 levels", () => {
    expect(carry(nest(1000, 7n ** 9999n)).flat(Infinity)).toEqual([7n ** 9999n]);
    expect(failure(() => serialize(nest(1001, 0), [])).message).toContain("nested more than 1000 levels");
  });

  test("more than 1 GiB", () => {
    const half = new Uint8Array(MAX_VALUE_BYTES / 2);
    for (const value of [[half, half], new Array(2 ** 31)]) {
      expect(failure(() => serialize(value, [])).message).toContain("past the limit of 1 GiB");
    }
  });
});

describe("errors", () => {
  const carriers = { "as values": carry, "as thrown": (error) => read(serializeThrown(error)) };
  for (const [how, send] of Object.entries(carriers)) {
    test(`keep their class, message, stack, cause and properties ${how}`, () => {
      const errors = [Error, TypeError, RangeError, SyntaxError, URIError, EvalError, ReferenceError].map((Class) =>
        Object.assign(new Class("outer", { cause: new TypeError("inner") }), { code: "E1", at: [1n] }),
      );
      errors.push(new AggregateError([new RangeError("one")], "many"), new SuppressedError(1, 2, "both"));
      errors.push(new DistributedError("communication", "lost", { pes: [2], backend: "shm" }));
      errors.push(new DOMException("stop", "AbortError"));
      // As in some of Bun's own errors, whose code is not enumerable.
      errors.push(Object.defineProperty(new RangeError("size"), "code", { value: "ERR_OUT_OF_RANGE" }));
      for (const error of errors) {
        const copy = send(error);
        expect(copy.constructor).toBe(error.constructor);
        expect(Error.isError(copy)).toBe(Error.isError(error));
        expect({ ...copy }).toEqual({ ...error });
        for (const key of ["name", "message", "stack", "cause", "errors", "suppressed", "code", "recoverable"]) {
          expect(copy[key]).toEqual(error[key]);
        }
      }
    });

    test(`of other classes keep their name and nearest built-in class ${how}`, () => {
      class QuotaError extends RangeError {}
      const copy = send(send(new QuotaError("full")));
      expect(copy).toBeInstanceOf(RangeError);
      expect(String(copy)).toBe("QuotaError: full");
    });
  }

  test("what a handler threw is described where it cannot be carried", () => {
    const error = Object.assign(new Error("bad"), { retry() {}, info: { token: new Token(1), id: 4 } });
    error.self = error;
    Object.defineProperty(error, "trap", { enumerable: true, get: () => JSON.parse("{") });
    const copy = read(serializeThrown(error));
    expect(copy.message).toBe("bad");
    expect(copy.retry).toBe("[Function: retry]");
    expect(copy.info).toEqual({ token: expect.stringContaining("Token"), id: 4 });
    expect(copy.self).toContain("bad");
    expect(copy.trap).toContain("threw");
    expect(read(serializeThrown("text"))).toBe("text");
    expect(read(serializeThrown(Symbol("s")))).toBe("Symbol(s)");
  });

  test("arrays within what is described leave no bytes behind", () => {
    const bad = Object.assign([Int8Array.of(2), 0], { 3: 0 });
    const copy = read(serializeThrown([Int8Array.of(1), bad, Int8Array.of(3)]));
    expect(copy).toEqual([Int8Array.of(1), expect.stringContaining("empty item"), Int8Array.of(3)]);
  });

  test("what is too large, or throws when looked at, is summarized", () => {
    const large = Object.assign(new Error("large"), { data: new Uint8Array(MAX_VALUE_BYTES) });
    expect(read(serializeThrown(large))).toMatchObject({ message: "large", stack: large.stack });
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    expect(String(read(serializeThrown(proxy)))).toMatch(/Proxy|cannot be carried/);
  });
});

describe("handles", () => {
  test("give one reference each, and learn their source", () => {
    const token = new Token(1, 2 ** 53 - 1, -0.5);
    for (const last of [0, new Error("runs user code")]) {
      const refs = [];
      const copy = read(serialize([token, { token }, last], refs));
      expect(refs).toHaveLength(2);
      expect(copy[1].token).toBeInstanceOf(Token);
      expect({ ...copy[0] }).toEqual({ fields: token.fields, source: 3 });
    }
  });

  test("leave no reference when the value is refused", () => {
    const refs = ["earlier"];
    failure(() => serialize([new Token(1), Symbol()], refs));
    expect(failure(() => serialize([new Token(1), new Token()], refs)).message).toBe("the token was freed");
    expect(refs).toEqual(["earlier"]);
  });
});

describe("serializeInto", () => {
  test.each([[[1, "two", { t: new Token(3) }]], [{ t: new Token(3) }], [[new Set([new Token(3)]), Int32Array.of(1)]]])(
    "writes in place exactly when the value fits",
    (value) => {
      const whole = serialize(value, []);
      for (let room = 0; room < whole.length + 4; room++) {
        for (const isPlain of [false, true]) {
          const memory = new Uint8Array(whole.length + 20).fill(0xaa);
          const refs = [];
          const result = serializeInto(value, refs, memory.subarray(0, 5 + room), 5, "value", isPlain);
          expect(result).toEqual(room < whole.length ? whole : 5 + whole.length);
          if (room >= whole.length) expect(memory.subarray(5, result)).toEqual(whole);
          expect([...memory.subarray(0, 5), ...memory.subarray(5 + room)].every((byte) => byte === 0xaa)).toBe(true);
          expect(refs).toHaveLength(1);
        }
      }
    },
  );

  test("a getter or proxy that encodes into the same place spoils neither value", () => {
    const target = new Uint8Array(256);
    let ends = [];
    const reenter = () => ends.push(serializeInto(["inner"], [], target, 0));
    const values = [
      [Object.defineProperty({ a: "outer" }, "b", { enumerable: true, get: reenter }), { a: "outer", b: 1 }],
      [Object.defineProperty(["outer"], 1, { enumerable: true, get: reenter }), ["outer", 1]],
      [new Proxy({ b: 0 }, { get: reenter }), { b: 1 }],
    ];
    for (const [value, expected] of values) {
      ends = [];
      const outer = serializeInto([value], [], target, 0);
      expect(read(outer)).toEqual([expected]);
      expect(deserialize(target, 0, ends[0], arrival)).toEqual(["inner"]);
    }
  });

  test("a getter that detaches an earlier array is an error", () => {
    const data = new Uint8Array(8);
    const value = Object.defineProperty({ data }, "b", { enumerable: true, get: () => data.buffer.transfer() });
    expect(failure(() => serialize(value, [])).message).toContain("resized an array");
  });
});
