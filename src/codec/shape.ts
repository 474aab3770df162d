// Quick ways to list an object's own properties, and to find those that a copy would lose.
import { isProxy } from "node:util/types";
import { util } from "../base/builtins.ts";
import { ownProperties } from "../base/own-properties.ts";

export const NO_KEYS: readonly never[] = [];

const NO_ELEMENTS = { maxArrayLength: 0, depth: 0, customInspect: false, showHidden: false, colors: false };
/** `Object.keys` makes a string of every index, so beyond this length `inspect` finds an array's names sooner. */
const MAX_LISTED_ARRAY = 32;
/** Looking for a getter at a higher index costs many times what serializing the element does. */
const MAX_CHECKED_INDEX = 500;

// Half the cost of getOwnPropertyDescriptor, as it allocates nothing.
const lookupGetter = (Object.prototype as { __lookupGetter__?: unknown }).__lookupGetter__ as (
  key: PropertyKey,
) => unknown;

export function mayHaveGetter(value: object, key: string | number): boolean {
  return (typeof key === "number" && key > MAX_CHECKED_INDEX) || lookupGetter.call(value, key) !== undefined;
}

/** An object's symbol keys and non-enumerable keys, given its `Object.keys`. */
export function hiddenKeys(value: object, keys: readonly string[]): readonly PropertyKey[] {
  const all = Reflect.ownKeys(value);
  return all.length === keys.length ? NO_KEYS : [...new Set(all).difference(new Set(keys))];
}

/** An array's enumerable keys that are not indices, such as `index` in the result of a RegExp's `exec`. */
export function namedKeys(array: unknown[]): readonly string[] {
  const { length } = array;
  if (length > MAX_LISTED_ARRAY && util().inspect(array, NO_ELEMENTS) === `[ ... ${length} more items ]`)
    return NO_KEYS;
  // Names are listed after indices.
  const keys = Object.keys(array);
  if (keys.length === length && (length === 0 || +keys[length - 1] === length - 1)) return NO_KEYS;
  return keys.filter((key) => !/^(0|[1-9]\d*)$/.test(key) || +key >= length);
}

/** Whether a typed array has properties of the program's own, such as `shape`. */
export function hasProperties(view: ArrayBufferView): boolean {
  return ownProperties(view).length > 0 || Object.getOwnPropertySymbols(view).length > 0;
}

/**
 * A shallow copy of a plain object, or undefined for any other value. Copying runs each getter once, which costs less
 * than looking for getters.
 */
export function plainCopy(value: unknown): object | undefined {
  if (typeof value !== "object" || value === null || isProxy(value)) return undefined;
  if (Object.getPrototypeOf(value) !== Object.prototype) return undefined;
  return Object.keys(value).length === Reflect.ownKeys(value).length ? { ...value } : undefined;
}

/** Makes an own property. Assigning would run a setter, and for the key `__proto__` change the prototype. */
export function defineOwn(object: object, key: string, value: unknown, enumerable = true): void {
  Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
}
