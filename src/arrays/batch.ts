// Calls on many elements: their arguments, and the native tasks that carry them out.
import {
  type AnyElements,
  checkCount,
  checkElements,
  checkOperand,
  type Elements,
  type ElementType,
  elementTypeOf,
} from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes, show } from "../base/format.ts";
import { isBitwise, OP } from "../base/operations.ts";
import { MOST_VIEW_BYTES } from "../memory/window.ts";
import { native } from "../native/index.ts";
import type { Core } from "./core.ts";
import type { Operation } from "./operations.ts";
import type { View } from "./view.ts";

const NATIVE_INDICES = ["u32", "i32", "f64", "i64", "u64"];
/** Asks a compare-exchange for equal bits. */
const EXACT = -1;

export interface Batch {
  readonly name: string;
  readonly op: number;
  readonly indices: unknown;
  readonly values?: unknown;
  readonly expected?: unknown;
  readonly epsilon?: number;
  readonly fetches?: boolean;
  readonly target?: unknown;
}

export function batch(view: View, call: Batch): Operation<Elements | undefined> {
  const core = view.live;
  const { name, op, epsilon = EXACT } = call;
  const indices = input(core, indicesOf(call.indices));
  const column = (values: unknown, what: string) => input(core, columnOf(core.type, op, values, indices.length, what));
  const values = op === OP.load ? undefined : column(call.values, "values");
  const expected = op === OP.compareExchange ? column(call.expected, "expected values") : undefined;
  const { results, finish } = call.fetches ? output(core, call.target, indices.length) : { finish: () => undefined };
  const start = () =>
    native.arrayBatch(core.id, view.begin, view.length, op, epsilon, indices, values, expected, results);
  return { name, buffers: [indices, values, expected, results], start, finish };
}

export function get(view: View, begin: number, lengthOrTarget: unknown): Operation<Elements> {
  const core = view.live;
  const target =
    typeof lengthOrTarget === "object" ? checkElements(core.type, lengthOrTarget, "the target") : undefined;
  const length = target?.length ?? checkCount(lengthOrTarget, "the length");
  const first = view.placeRange(begin, length);
  const { results, finish } = output(core, target, length);
  return {
    name: "get",
    buffers: [results],
    start: () => native.arrayTransfer(core.id, first, length, false, results),
    finish,
  };
}

export function put(view: View, begin: number, elements: unknown): Operation<void> {
  const core = view.live;
  const source = input(core, checkElements(core.type, elements, "the source"));
  const { length } = source;
  const first = view.placeRange(begin, length);
  return {
    name: "put",
    buffers: [source],
    start: () => native.arrayTransfer(core.id, first, length, true, source),
    finish() {},
  };
}

export function checkEpsilon(type: ElementType, epsilon: unknown): number {
  if (!type.float) throw new DistributedError("tensor", `only floats compare within an epsilon, not ${type.name}`);
  if (typeof epsilon === "number" && epsilon >= 0) return epsilon;
  throw new DistributedError("tensor", `epsilon must be a number, 0 or more, but is ${show(epsilon)}`);
}

export function checkAttached<T extends AnyElements>(elements: T): T {
  if (elements.length > 0 || !(elements.buffer as ArrayBuffer).detached) return elements;
  throw new DistributedError("runtime", "a typed array's memory has been freed or transferred");
}

/** An argument that is a view of the array itself is copied, as the call might change it halfway. */
function input(core: Core, elements: AnyElements): AnyElements {
  return core.storage.holds(checkAttached(elements)) ? elements.slice() : elements;
}

function output(core: Core, wanted: unknown, length: number): { results: Elements; finish(): Elements } {
  const { type } = core;
  const target =
    wanted === undefined ? undefined : (checkAttached(checkElements(type, wanted, "the target")) as Elements);
  if (target && target.length !== length) {
    throw new DistributedError("tensor", `the target has ${target.length} elements, but there are ${length} indices`);
  }
  if (target && !core.storage.holds(target)) return { results: target, finish: () => target };
  if (length * type.width > MOST_VIEW_BYTES) {
    const size = formatBytes(length * type.width);
    throw new DistributedError("tensor", `a typed array holds at most 4 GiB, not ${size}. Read it in pieces.`);
  }
  const results = new type.Array(length);
  const finish = () => {
    target?.set(results as never);
    return target ?? results;
  };
  return { results, finish };
}

/** Native code checks the values. */
function indicesOf(indices: unknown): AnyElements {
  const type = elementTypeOf(indices);
  if (type)
    return NATIVE_INDICES.includes(type.name) ? (indices as AnyElements) : new Float64Array(indices as Uint8Array);
  if (!Array.isArray(indices)) {
    throw new DistributedError("tensor", `the indices must be an array or a typed array, but are ${show(indices)}`);
  }
  const numbers = new Float64Array(indices.length);
  for (let position = 0; position < numbers.length; position++) {
    const index: unknown = indices[position];
    if (typeof index !== "number") {
      throw new DistributedError(
        "tensor",
        `index ${show(index)}, at position ${position} of the batch, is not a number`,
      );
    }
    numbers[position] = index;
  }
  return numbers;
}

/** One value for all the indices, or one for each. */
function columnOf(type: ElementType, op: number, values: unknown, count: number, what: string): AnyElements {
  const bitwise = isBitwise(op);
  if (typeof values !== "object" || values === null) {
    const one = new type.Array(1);
    one[0] = checkOperand(type, values, bitwise);
    return one;
  }
  const column = Array.isArray(values) ? toElements(type, values, bitwise) : checkElements(type, values, `the ${what}`);
  if (checkAttached(column).length === count) return column;
  throw new DistributedError("tensor", `there are ${column.length} ${what} for ${count} indices`);
}

/** Checks each value, where a typed array would wrap it. */
export function toElements(type: ElementType, values: ArrayLike<unknown>, bitwise = false): Elements {
  const elements = new type.Array(values.length);
  for (let index = 0; index < elements.length; index++) elements[index] = checkOperand(type, values[index], bitwise);
  return elements;
}

/** Joins typed arrays of one type. */
export function concat(type: ElementType, pieces: readonly AnyElements[]): Elements {
  return new type.Array(Bun.concatArrayBuffers(pieces as Uint8Array<ArrayBuffer>[]));
}
