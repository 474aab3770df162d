import { util } from "./builtins.ts";

/** `deepEquals` is the quickest test for an array that has no properties, but walks the elements of one that has. */
const MOST_COMPARED = 256;
/** For an array that had none the last time, which is walked at most once. */
const MOST_COMPARED_AGAIN = 16_384;
/** What `inspect` last found, as a program commits or sends the same arrays again and again. */
const hadProperties = new WeakMap<ArrayBufferView, boolean>();
const NONE: readonly string[] = [];

/**
 * The names of a typed array's own enumerable properties, such as `shape`, without its indices. `Object.keys` would make
 * a string of every index; the cost of this has a bound whatever the length.
 */
export function ownProperties(view: ArrayBufferView): readonly string[] {
  const array = view as Uint8Array;
  const had = hadProperties.get(view);
  const most = had === undefined ? MOST_COMPARED : had ? 0 : MOST_COMPARED_AGAIN;
  if (array.length > 0 && array.length <= most && Bun.deepEquals(array, array.subarray(), true)) return NONE;
  // Only `inspect` can list the names alone. It hands each but `__proto__` to `stylize`, quoted unless an identifier.
  const names = ["__proto__"];
  const stylize = (text: string, style: string): string => {
    if (style === "name") names.push(text);
    else if (style === "string") names.push(unquote(text));
    return "";
  };
  const options = { maxArrayLength: 0, maxStringLength: 0, depth: 0, customInspect: false, showHidden: false };
  util().inspect(view, { ...options, colors: false, getters: false, stylize } as never);
  // A string value shows as an empty quotation too.
  const own = [...new Set(names)].filter((name) => Object.prototype.propertyIsEnumerable.call(view, name));
  hadProperties.set(view, own.length > 0);
  return own;
}

const ESCAPES: Readonly<Record<string, string>> = { b: "\b", t: "\t", n: "\n", f: "\f", r: "\r" };

function unquote(text: string): string {
  return text
    .slice(1, -1)
    .replace(/\\(?:x(\w{2})|u(\w{4})|(.))/g, (_, byte: string, unit: string, letter: string) =>
      letter ? (ESCAPES[letter] ?? letter) : String.fromCharCode(Number.parseInt(byte ?? unit, 16)),
    );
}
