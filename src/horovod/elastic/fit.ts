// Whether a checkpoint's state is one that this program can train on.
//
// Training may change the state's shape in any way, so the state alone cannot show whose it is. A checkpoint therefore
// records the outline of the `initial` from which it grew, and whatever is the same in this program's `initial` fits.

import { DistributedError } from "../../base/errors.ts";
import { defineOwn } from "../../codec/index.ts";

/** By path, the type of each value in a state, and the keys of each object. */
export type Outline = Map<string, { type: string; keys?: string[] }>;

/** Only so many items of a list or a `Map` are outlined, which keeps the record small. */
const MOST_ITEMS = 1000;

type Fields = Record<string, unknown>;

/** A type as outlines and errors show it, such as `Float32Array[10]`, `Map` or `number`. */
function typeOf(value: unknown): string {
  if (value === null || typeof value !== "object") return value === null ? "null" : typeof value;
  const name = Object.getPrototypeOf(value)?.constructor.name ?? "Object";
  const { length, byteLength } = value as Uint8Array;
  return ArrayBuffer.isView(value) || value instanceof ArrayBuffer ? `${name}[${length ?? byteLength}]` : name;
}

const withoutLength = (type: string): string => type.split("[")[0];
const isObject = (value: unknown): value is object => typeof value === "object" && value !== null;
const hasFields = (value: unknown): value is Fields => typeOf(value) === "Object";

/** How many elements, items or keys a container has. Undefined for anything else. */
function sizeOf(value: unknown): number | undefined {
  if (!isObject(value)) return undefined;
  if (hasFields(value)) return Object.keys(value).length;
  const { length, byteLength, size } = value as Record<string, number | undefined>;
  return length ?? byteLength ?? size;
}

/** Null, undefined or an empty container, which says nothing of what training will put in its place. */
function isPlaceholder(value: unknown): boolean {
  return value === null || value === undefined || sizeOf(value) === 0;
}

/** Training may convert a container or resize it, but one that differs in both ways is another program's. */
function isUnrelated(initial: unknown, saved: unknown): boolean {
  const size = sizeOf(saved);
  const isResized = Boolean(size) && sizeOf(initial) !== undefined && sizeOf(initial) !== size;
  return isResized && withoutLength(typeOf(initial)) !== withoutLength(typeOf(saved));
}

/** The values in a container, by the step that leads to each: `.name`, `[3]` or `.get("key")`. */
function childrenOf(value: unknown): Map<string, unknown> {
  if (hasFields(value)) return new Map(Object.entries(value).map(([key, item]) => [stepTo(key), item]));
  if (Array.isArray(value)) return new Map(Array.from(value.slice(0, MOST_ITEMS), (item, at) => [`[${at}]`, item]));
  if (!(value instanceof Map)) return new Map();
  const named = value.entries().filter(([key]) => typeof key === "string" || typeof key === "number");
  return new Map(named.take(MOST_ITEMS).map(([key, item]) => [`.get(${JSON.stringify(key)})`, item]));
}

function stepTo(key: string): string {
  return /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
}

/** An object that appears twice is entered only the first time. */
export function outlineOf(state: unknown): Outline {
  const outline: Outline = new Map();
  const entered = new Set<unknown>();
  const visit = (path: string, value: unknown) => {
    outline.set(path, { type: typeOf(value), ...(hasFields(value) && { keys: Object.keys(value) }) });
    if (!isObject(value) || entered.has(value)) return;
    entered.add(value);
    for (const [step, child] of childrenOf(value)) visit(path + step, child);
  };
  visit("state", state);
  return outline;
}

/** One comparison of a saved state with this program's `initial`. */
class Comparison {
  /** Differences that training could have made, in a checkpoint that has no outline to settle them. */
  readonly doubts: string[] = [];
  /** Whether placeholders that are new in `initial` were added to the saved state. */
  extended = false;
  readonly #outline: Outline;
  readonly #recorded: Outline | undefined;

  constructor(initial: unknown, recorded: Outline | undefined) {
    this.#outline = outlineOf(initial);
    this.#recorded = recorded;
  }

  compare(path: string, initial: unknown, saved: unknown): void {
    if (!this.#outline.has(path) || isPlaceholder(initial)) return;
    const [wanted, found] = [typeOf(initial), typeOf(saved)];
    if (wanted !== found) {
      if (this.#recorded?.get(path)?.type === wanted) return;
      const difference = `${path} is ${found} in the checkpoint, but ${wanted} in this program`;
      this.#differ(difference, isUnrelated(initial, saved));
      return;
    }
    // The items of a list that has grown or shrunk may have moved.
    const moved = !this.#recorded && Array.isArray(initial) && initial.length !== (saved as unknown[]).length;
    const children = childrenOf(moved ? undefined : saved);
    for (const [step, child] of childrenOf(initial)) {
      if (children.has(step)) this.compare(path + step, child, children.get(step));
    }
    if (hasFields(initial)) this.#compareKeys(path, initial, saved as Fields);
  }

  #compareKeys(path: string, initial: Fields, saved: Fields): void {
    const recorded = new Set(this.#recorded?.get(path)?.keys);
    const isForeign = (key: string) => !Object.hasOwn(initial, key);
    const foreign = Object.keys(saved).filter(isForeign);
    for (const [key, value] of Object.entries(initial)) {
      if (Object.hasOwn(saved, key) || recorded.has(key)) continue;
      if (!isPlaceholder(value)) {
        // Training may replace an inner object with one of other keys, but hardly the state itself, nor named weights.
        const isClear = foreign.length > 0 && (path === "state" || ArrayBuffer.isView(value));
        this.#differ(`${path}${stepTo(key)} is in this program, but not in the checkpoint`, isClear);
      } else if (this.#recorded) {
        defineOwn(saved, key, value);
        this.extended = true;
      }
    }
    // Training may add keys, but a key in the recorded outline came from the other program's `initial`.
    const key = foreign.find((key) => recorded.has(key));
    if (key !== undefined) this.#differ(`${path}${stepTo(key)} is in the checkpoint, but not in this program`, true);
  }

  /** With a recorded outline every difference rules the checkpoint out; without one, only one that `isClear`. */
  #differ(difference: string, isClear: boolean): void {
    if (this.#recorded || isClear) throw new DistributedError("configuration", difference);
    this.doubts.push(difference);
  }
}

/** Throws the first difference that rules `saved` out. `recorded` is the checkpoint's outline, if it has one. */
export function checkFit(
  initial: unknown,
  saved: unknown,
  recorded: Outline | undefined,
): Pick<Comparison, "doubts" | "extended"> {
  const comparison = new Comparison(initial, recorded);
  comparison.compare("state", initial, saved);
  return comparison;
}
