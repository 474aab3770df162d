// Lists a typed array's named properties. JavaScript has no call for that, and `Object.keys` makes a string of every
// index, so there are three ways, each the quickest for some arrays.
import { util } from "./builtins.ts";

/** `deepEquals` proves quickly that an array has no properties, but walks the elements of one that has some. */
const MAX_COMPARED = 256;
/** The same limit for an array that had no properties last time, which makes a slow walk unlikely. */
const MAX_COMPARED_AGAIN = 16_384;
/** Up to this length `Object.keys` is quicker than `inspect`. */
const MAX_LISTED = 100;
/** Whether each array had properties when they were last listed. A program commits the same arrays again and again. */
const hadProperties = new WeakMap<ArrayBufferView, boolean>();
const NONE: readonly string[] = [];

/** The names of a typed array's own enumerable properties, such as `shape`. The cost is bounded whatever the length. */
export function ownProperties(view: ArrayBufferView): readonly string[] {
  const array = view as Uint8Array;
  const { length } = array;
  const had = hadProperties.get(view);
  const maxCompared = had === undefined ? MAX_COMPARED : had ? 0 : MAX_COMPARED_AGAIN;
  if (length > 0 && length <= maxCompared && Bun.deepEquals(array, array.subarray(), true)) return NONE;
  const names =
    length > 0 && length <= MAX_LISTED && !Object.hasOwn(view, "length")
      ? Object.keys(view).slice(length)
      : inspectNames(view);
  hadProperties.set(view, names.length > 0);
  return names;
}

function inspectNames(view: ArrayBufferView): string[] {
  // `inspect` hands each name but `__proto__` to `stylize`, quoted unless it is an identifier.
  const names = ["__proto__"];
  const stylize = (text: string, style: string): string => {
    if (style === "name") names.push(text);
    else if (style === "string") names.push(unquote(text));
    return "";
  };
  const options = { maxArrayLength: 0, maxStringLength: 0, depth: 0, customInspect: false, showHidden: false };
  util().inspect(view, { ...options, colors: false, getters: false, stylize } as never);
  // A string value reaches `stylize` as a quotation too, so each candidate is checked.
  return [...new Set(names)].filter((name) => Object.prototype.propertyIsEnumerable.call(view, name));
}

const ESCAPES: Readonly<Record<string, string>> = { b: "\b", t: "\t", n: "\n", f: "\f", r: "\r" };

function unquote(text: string): string {
  return text
    .slice(1, -1)
    .replace(/\\(?:x(\w{2})|u(\w{4})|(.))/g, (_, byte: string, unit: string, letter: string) =>
      letter ? (ESCAPES[letter] ?? letter) : String.fromCharCode(Number.parseInt(byte ?? unit, 16)),
    );
}
