// A deep copy of the training state, as bytes: the length of a JSON text, that text, and the typed arrays' raw bytes.
// Checkpoints hold this form, so unlike the form of messages it may change only with their format's version.

import { DistributedError } from "../../base/errors.ts";
import { formatBytes } from "../../base/format.ts";
import { ownProperties } from "../../base/own-properties.ts";
import { DataReader, layOut, type Placement, type View } from "./snapshot-data.ts";

const MAX_DEPTH = 500;
/** A little under what one ArrayBuffer holds. */
const MAX_BYTES = 2 ** 32 - 2 ** 20;
const VIEWS = [
  ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float16Array, Float32Array, Float64Array],
  ...[Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array, BigUint64Array],
];
const BINARY_NAMES = new Map<unknown, string>(
  [...VIEWS, Buffer, DataView, ArrayBuffer].map((type) => [type.prototype, type.name]),
);
/** Only their contents are saved. */
const BARE = new Set<unknown>([Array, Map, Set, Date].map((type) => type.prototype));
const ADVICE = "It may hold primitives, arrays, plain objects, Map, Set, Date, ArrayBuffer and its views.";

/** What JSON lacks is written as an object whose key `$` names its type. */
interface Tagged extends Partial<Placement> {
  $: string;
  value?: unknown;
  /** The number of an object that appears more than once. */
  id?: number;
  /** An array's own properties, as `[key, value]` pairs. */
  properties?: unknown;
}

class Flattening {
  readonly views = new Map<ArrayBufferLike, View[]>();
  /** The objects that have appeared more than once, and their numbers. */
  readonly repeated = new Map<object, number>();
  /** Each object that has appeared, and whether it is an ancestor of the current value. */
  readonly #seen = new Map<object, boolean>();
  readonly #path: (string | number)[] = [];
  #depth = 0;

  /** `numbers` comes from an earlier pass, as an object must be numbered where it first appears. */
  constructor(readonly numbers?: Map<object, number>) {}

  flatten(value: unknown): unknown {
    if (value === undefined) return { $: "undefined" };
    if (typeof value === "bigint") return { $: "bigint", value: `${value}` };
    if (Object.is(value, -0)) return { $: "number", value: "-0" };
    if (typeof value === "number" && !Number.isFinite(value)) return { $: "number", value: `${value}` };
    if (typeof value === "function" || typeof value === "symbol")
      throw this.#refusal(`is a ${typeof value}. ${ADVICE}`);
    if (typeof value !== "object" || value === null) return value;
    const isAncestor = this.#seen.get(value);
    if (isAncestor) throw this.#refusal("makes a cycle");
    const id = this.numbers?.get(value);
    if (isAncestor === false) {
      if (!this.repeated.has(value)) this.repeated.set(value, this.repeated.size);
      // Only a getter can make an object appear twice in this pass and not in the first. That one is copied.
      if (!this.numbers || id !== undefined) return { $: "same", id };
    }
    if (++this.#depth > MAX_DEPTH) throw this.#refusal(`is nested more than ${MAX_DEPTH} levels deep`);
    this.#seen.set(value, true);
    const flat = this.#container(value);
    this.#seen.set(value, false);
    this.#depth--;
    return id === undefined ? flat : { $: "shared", id, value: flat };
  }

  #container(value: object): unknown {
    const prototype = Object.getPrototypeOf(value);
    if (Object.getOwnPropertySymbols(value).some((key) => Object.prototype.propertyIsEnumerable.call(value, key))) {
      throw this.#refusal("has a symbol for a key");
    }
    const binary = BINARY_NAMES.get(prototype);
    if (binary) return this.#binary(binary, value as ArrayBufferView | ArrayBuffer);
    if (BARE.has(prototype)) this.#refuseNamedProperty(value);
    if (prototype === Array.prototype) return this.#list(value as unknown[]);
    if (prototype === Map.prototype || prototype === Set.prototype) {
      return { $: prototype.constructor.name, value: this.#list(value as Iterable<unknown>) };
    }
    if (prototype === Date.prototype) return { $: "Date", value: this.flatten((value as Date).getTime()) };
    if (prototype !== Object.prototype && prototype !== null) {
      throw this.#refusal(`is an instance of ${prototype.constructor?.name || "a class"}. ${ADVICE}`);
    }
    const entries = Object.entries(value).map(([key, item]) => [key, this.#child(key, item)]);
    if (prototype === null) return { $: "dictionary", value: entries };
    return Object.hasOwn(value, "$") ? { $: "Object", value: entries } : Object.fromEntries(entries);
  }

  #refuseNamedProperty(value: object): void {
    // Names come after indices.
    const key = Object.keys(value).at(-1);
    if (key === undefined || (Array.isArray(value) && /^\d+$/.test(key))) return;
    throw this.#refusal(`has the property ${JSON.stringify(key)}, which would be lost. Keep it in a plain object.`);
  }

  #list(items: Iterable<unknown>): unknown[] {
    return Array.from(items, (item, index) => this.#child(index, item));
  }

  #child(step: string | number, value: unknown): unknown {
    this.#path.push(step);
    const flat = this.flatten(value);
    this.#path.pop();
    return flat;
  }

  #binary(name: string, value: ArrayBufferView | ArrayBuffer): Tagged {
    const [buffer, start] = ArrayBuffer.isView(value) ? [value.buffer, value.byteOffset] : [value, 0];
    if ((buffer as ArrayBuffer).detached) throw this.#refusal("is detached: its memory was freed or transferred");
    const tagged: Tagged & Placement = { $: name, offset: 0, bytes: value.byteLength };
    const views = this.views.get(buffer) ?? [];
    this.views.set(buffer, views);
    views.push({ byteOffset: start, placement: tagged });
    const keys =
      name === "ArrayBuffer" || name === "DataView" ? Object.keys(value) : ownProperties(value as Uint8Array);
    if (keys.length > 0) tagged.properties = keys.map((key) => [key, this.#child(key, Reflect.get(value, key))]);
    return tagged;
  }

  #refusal(problem: string): DistributedError {
    const steps = this.#path.slice(0, 8).map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`));
    return new DistributedError("tensor", `the state cannot be committed: state${steps.join("")} ${problem}`);
  }
}

export function takeSnapshot(state: unknown): Uint8Array {
  let flattening = new Flattening();
  let flat = flattening.flatten(state);
  if (flattening.repeated.size > 0) {
    flattening = new Flattening(flattening.repeated);
    flat = flattening.flatten(state);
  }
  const data = layOut(flattening.views);
  const text = Buffer.from(JSON.stringify(flat));
  const size = data.reduce((sum, piece) => sum + piece.length, 4 + text.length);
  if (size > MAX_BYTES) {
    const message = `the state cannot be committed: it takes ${formatBytes(size)}, and must stay under 4 GiB`;
    throw new DistributedError("tensor", message);
  }
  const snapshot = new Uint8Array(size);
  new DataView(snapshot.buffer).setUint32(0, text.length, true);
  let at = 4;
  for (const part of [text, ...data]) {
    snapshot.set(part, at);
    at += part.length;
  }
  return snapshot;
}

/** The result shares no memory with the snapshot. */
export function restoreSnapshot(snapshot: Uint8Array): unknown {
  const end = 4 + new DataView(snapshot.buffer, snapshot.byteOffset).getUint32(0, true);
  const text = new TextDecoder().decode(snapshot.subarray(4, end));
  return revive(JSON.parse(text), new DataReader(snapshot.subarray(end)), []);
}

/** `shared` holds, by number, the objects that will appear again. */
function revive(flat: unknown, data: DataReader, shared: unknown[]): unknown {
  if (typeof flat !== "object" || flat === null) return flat;
  if (Array.isArray(flat)) return flat.map((item) => revive(item, data, shared));
  if (!Object.hasOwn(flat, "$")) return Object.fromEntries(revive(Object.entries(flat), data, shared) as []);
  const { $: type, value, id = 0, properties = [] } = flat as Tagged;
  const inner = revive(value, data, shared) as never;
  if (type === "shared") shared[id] = inner;
  if (type === "shared" || type === "same") return shared[id];
  if (type === "undefined") return undefined;
  if (type === "number") return Number(inner);
  if (type === "bigint") return BigInt(inner);
  if (type === "Date") return new Date(inner);
  if (type === "Map") return new Map(inner);
  if (type === "Set") return new Set(inner);
  if (type === "Object") return Object.fromEntries(inner);
  if (type === "dictionary") return Object.setPrototypeOf(Object.fromEntries(inner), null);
  const array = reviveBinary(type, flat as Placement, data);
  for (const [key, value] of revive(properties, data, shared) as [string, unknown][]) {
    Object.defineProperty(array, key, { value, enumerable: true, writable: true, configurable: true });
  }
  return array;
}

function reviveBinary(type: string, placement: Placement, data: DataReader): object {
  const { start = 0, bytes } = placement;
  if (type === "ArrayBuffer") return data.read(placement);
  if (type === "Buffer") return Buffer.from(data.read(placement), start, bytes);
  if (type === "DataView") return new DataView(data.read(placement), start, bytes);
  const Type = VIEWS.find(({ name }) => name === type);
  if (!Type) throw new DistributedError("configuration", `the saved state holds a value of the unknown type ${type}`);
  return new Type(data.read(placement), start, bytes / Type.BYTES_PER_ELEMENT);
}
