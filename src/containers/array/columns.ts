// Users' indices and values, as the typed arrays that native code takes.
import {
  type AnyElements,
  checkAttached,
  checkElements,
  checkOperand,
  type Elements,
  type ElementType,
  elementTypeOf,
} from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { isBitwise } from "../../base/operations.ts";

const NATIVE_INDICES = ["u32", "i32", "f64", "i64", "u64"];

/** Converts indices to a type that native code takes, which then checks their values. */
export function indicesOf(indices: unknown): AnyElements {
  const type = elementTypeOf(indices);
  if (type) {
    const elements = checkAttached(indices as AnyElements, "the indices");
    return NATIVE_INDICES.includes(type.name) ? elements : new Float64Array(elements as Uint8Array);
  }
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
export function columnOf(type: ElementType, op: number, values: unknown, count: number, what: string): AnyElements {
  const bitwise = isBitwise(op);
  if (typeof values !== "object" || values === null) {
    const one = new type.Array(1);
    one[0] = checkOperand(type, values, bitwise);
    return one;
  }
  const column = Array.isArray(values) ? toElements(type, values, bitwise) : checkElements(type, values, `the ${what}`);
  if (column.length === count) return column;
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
