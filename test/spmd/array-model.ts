// Random calls on every kind, type and layout, compared with a plain typed array. One PE makes each round's calls
// without awaiting any, so the results also show that they apply in program order.
import assert from "node:assert/strict";
import fc from "fast-check";
import { combine, DTYPES, fromWord, KINDS, LAYOUTS, makeArray, OPS, TYPED } from "../support/arrays.ts";
import { byMatrix } from "../support/matrix.ts";
import { suite } from "../support/suite.ts";

const LENGTHS = [0, 1, 2, 4, 13, 31, 101];
const FORMS = ["apply", "fetch", "batch", "batchFetch", "exchange", "batchExchange", "load", "batchLoad", "put", "get"];
const INDEX_TYPES = [Array, Uint32Array, Int32Array, Float64Array, BigInt64Array, BigUint64Array];
const word = fc.oneof(fc.bigInt(-4n, 9n), fc.bigInt(-(2n ** 63n), 2n ** 63n));
const call = fc.record({
  form: fc.constantFrom(...FORMS, "apply", "fetch", "loadSync", "getSync", "reduce"),
  op: fc.constantFrom(...OPS),
  places: fc.array(fc.nat(), { minLength: 1, maxLength: 12 }),
  words: fc.array(word, { minLength: 12, maxLength: 12 }),
  choice: fc.nat(),
});
const script = fc.record({
  length: fc.constantFrom(...LENGTHS),
  cut: fc.option(fc.tuple(fc.nat(), fc.nat()), { freq: 2 }),
  calls: fc.array(call, { minLength: 25, maxLength: 25 }),
});

const capital = (name) => name[0].toUpperCase() + name.slice(1);
const toIndices = (places, choice) => {
  const Type = INDEX_TYPES[choice % INDEX_TYPES.length];
  return Type.from(places, Type.name.startsWith("Big") ? BigInt : Number);
};

/** Changes the model, and returns the call to make with the result that it must give. */
function plan(model, dtype, { form, op: wanted, places, words, choice }) {
  const float = dtype.startsWith("f");
  const op = float && OPS.indexOf(wanted) >= OPS.indexOf("and") ? "add" : wanted;
  const values = TYPED[dtype].from(words, (word) => fromWord(dtype, word));
  if (!float && (op === "div" || op === "rem")) for (const at of values.keys()) if (!values[at]) values[at]++;
  // Duplicates apply in no set order, so they have a test of their own.
  const indices = [...new Set(places.map((place) => place % model.length))];
  const [index, value] = [indices[0], values[0]];
  const each = choice % 3 === 0 ? indices.map(() => value) : [...values.slice(0, indices.length)];
  const operands = [value, each, TYPED[dtype].from(each)][choice % 3];
  const update = (at, operand) => {
    const previous = model[at];
    model[at] = combine(dtype, op, previous, operand);
    return previous;
  };
  const exchange = (at, expected, operand) => {
    const previous = model[at];
    if (Object.is(previous, expected)) model[at] = operand;
    return previous;
  };
  // NaNs differ in their bits, which the model does not follow.
  const guess = (at) => ((at + choice) % 2 === 0 && !Number.isNaN(model[at]) ? model[at] : fromWord(dtype, 1n));
  const all = (step) => TYPED[dtype].from(indices, step);
  const [list, name] = [toIndices(indices, choice >> 2), capital(op)];
  const target = choice % 2 === 0 ? undefined : new TYPED[dtype](indices.length);
  const count = Math.min(choice % 13, model.length - index);
  switch (form) {
    case "apply":
      return [`apply${name}`, [index, value], void update(index, value)];
    case "fetch":
      return [op === "store" ? "swap" : `fetch${name}`, [index, value], update(index, value)];
    case "batch":
      return [`batch${name}`, [list, operands], void all((at, k) => update(at, each[k]))];
    case "batchFetch":
      return [
        op === "store" ? "batchSwap" : `batchFetch${name}`,
        [list, operands, target],
        all((at, k) => update(at, each[k])),
      ];
    case "exchange":
      return ["compareExchange", [index, guess(index), value], exchange(index, guess(index), value)];
    case "batchExchange":
      return [
        "batchCompareExchange",
        [list, indices.map(guess), operands, target],
        all((at, k) => exchange(at, guess(at), each[k])),
      ];
    case "load":
    case "loadSync":
      return [form, [index], model[index]];
    case "batchLoad":
      return [form, [list, target], all((at) => model[at])];
    case "put":
      return [form, [index, values.slice(0, count)], model.set(values.slice(0, count), index)];
    case "get":
    case "getSync":
      return [form, [index, choice % 2 ? count : new TYPED[dtype](count)], model.slice(index, index + count)];
    default: {
      const reduction = ["min", "max", "sum", "product"][choice % (float ? 2 : 4)];
      const fold = (a, b) => (reduction === "sum" ? a + b : combine(dtype, reduction.replace("product", "mul"), a, b));
      return [reduction, [], [...model].reduce(fold)];
    }
  }
}

/** Plain arrays compare NaNs as equal, and tell 0 from -0. */
const plain = (value) => (ArrayBuffer.isView(value) ? [value.constructor.name, ...value] : value);

async function play(world, caller, kind, dtype, layout, { length, cut, calls }) {
  const whole = TYPED[dtype].from({ length }, (_, index) => fromWord(dtype, BigInt(index * 7 - 20)));
  using array = await makeArray(world, kind, layout, whole);
  const [begin, end] = cut ? cut.map((at) => at % (length + 1)).sort((a, b) => a - b) : [0, length];
  const [view, model] = [cut ? array.subarray(begin, end) : array, whole.subarray(begin, end)];
  const label = `${Bun.inspect(view)}, called by PE ${caller}`;
  const allowed = calls.filter(
    ({ form }) => model.length > 0 && (kind !== "readOnly" || /load|get|reduce/i.test(form)),
  );
  const plans = allowed.map((call) => plan(model, dtype, call));
  if (world.pe === caller) {
    const results = await Promise.all(plans.map(([method, args]) => view[method](...args)));
    for (const [at, [method, args, expected]] of plans.entries()) {
      assert.deepEqual([label, at, method, args, plain(results[at])], [label, at, method, args, plain(expected)]);
    }
  }
  await world.barrier();
  assert.deepEqual([label, plain(await array.get(0, length))], [label, plain(whole)]);
  const own = [...model.keys()].filter((index) => view.owner(index) === world.pe);
  const local = view.read ? await view.read((part) => [...part]) : [...view.local];
  assert.deepEqual([label, local], [label, own.map((index) => model[index])]);
  assert.deepEqual(
    own.map((index) => view.globalIndex(view.localIndex(index))),
    own,
  );
}

const cases = Object.keys(KINDS).map((kind, number) => [
  `${kind} arrays agree with a typed array, for every type and layout`,
  async (world) => {
    const scripts = fc.sample(script, {
      seed: 10 * world.size + number,
      numRuns: DTYPES.length * LAYOUTS.length,
      unbiased: true,
    });
    for (const [round, script] of scripts.entries()) {
      if ((round + number) % byMatrix(3, 1) !== 0) continue;
      const [dtype, layout] = [DTYPES[round % DTYPES.length], LAYOUTS[Math.floor(round / DTYPES.length)]];
      await play(world, round % world.size, kind, dtype, layout, script);
    }
  },
]);

await suite(Object.fromEntries(cases));
