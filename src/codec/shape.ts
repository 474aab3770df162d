// What makes an object or array plain enough to arrive as it left. Both forms go by these tests.
import { isProxy } from "node:util/types";
import { util } from "../base/builtins.ts";
import { ownProperties } from "../base/own-properties.ts";

const NO_ELEMENTS = { maxArrayLength: 0, depth: 0, customInspect: false, showHidden: false, colors: false };

// Half the cost of getOwnPropertyDescriptor, as it allocates nothing.
const lookupGetter = (Object.prototype as { __lookupGetter__?: unknown }).__lookupGetter__ as (
  key: PropertyKey,
) => unknown;

/** Looking up a higher index costs many times what encoding its element does. */
const MAX_CHECKED_INDEX = 500;

function hasGetter(value: object, key: string | number): boolean {
  return lookupGetter.call(value, key) !== undefined;
}

export function mayHaveGetter(value: object, key: string | number): boolean {
  return (typeof key === "number" && key > MAX_CHECKED_INDEX) || hasGetter(value, key);
}

/** Undefined if the object also has symbol keys or properties that are not enumerable. */
export function plainKeys(value: object): string[] | undefined {
  const keys = Object.keys(value);
  return Reflect.ownKeys(value).length === keys.length ? keys : undefined;
}

/** Whether an object that is no proxy has `plainKeys`, and no getter. */
export function hasOnlyData(value: object): boolean {
  const keys = plainKeys(value);
  if (!keys) return false;
  for (let i = 0; i < keys.length; i++) if (hasGetter(value, keys[i])) return false;
  return true;
}

/**
 * A shallow copy of a plain object, or undefined for any other value. It runs the getters now, once each, which costs
 * less than looking for them.
 */
export function plainCopy(value: unknown): object | undefined {
  if (typeof value !== "object" || value === null || isProxy(value)) return undefined;
  return Object.getPrototypeOf(value) === Object.prototype && plainKeys(value) ? { ...value } : undefined;
}

/** Whether an array without holes has no named properties, as the result of a RegExp's `exec` has. */
export function hasOnlyElements(array: unknown[]): boolean {
  if (Object.getOwnPropertySymbols(array).length > 0) return false;
  // Listing the properties makes a string of every index. Only inspect can list the named ones alone.
  if (array.length > 32 && util().inspect(array, NO_ELEMENTS) === `[ ... ${array.length} more items ]`) return true;
  return Object.keys(array).length === array.length;
}

/** Whether a typed array has properties of the program's own, such as `shape`. */
export function hasProperties(view: ArrayBufferView): boolean {
  return ownProperties(view).length > 0 || Object.getOwnPropertySymbols(view).length > 0;
}
