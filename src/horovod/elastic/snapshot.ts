// A deep copy of the training state, as bytes: the length of a JSON text, that text, and the typed arrays' raw bytes.
// Checkpoints hold this form, so unlike the form of messages it may change only with their format's version.

import { DistributedError } from "../../base/errors.ts";
import { formatBytes } from "../../base/format.ts";

const MAX_DEPTH = 500;
/** A little under what one ArrayBuffer holds. */
const MAX_BYTES = 2 ** 32 - 2 ** 20;
const VIEWS = [
  ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float16Array, Float32Array, Float64Array],
  ...[Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array, BigUint64Array],
];
const BINARY_NAMES = new Map<unknown, string>(
  [...VIEWS, Buffer, ArrayBuffer].map((type) => [type.prototype, type.name]),
);
/** Only their contents are saved. */
const BARE = new Set<unknown>([Array, Map, Set, Date].map((type) => type.prototype));
const ADVICE = "It may hold primitives, arrays, plain objects, Map, Set, Date, ArrayBuffer and typed arrays.";

/** What JSON lacks is written as an object whose key `$` names its type. */
interface Tagged {
  $: string;
  value?: unknown;
  offset?: number;
  bytes?: number;
}

class Flattening {
  readonly parts: Uint8Array[] = [];
  length = 0;
  readonly #ancestors: object[] = [];
  readonly #path: (string | number)[] = [];

  flatten(value: unknown): unknown {
    if (value === undefined) return { $: "undefined" };
    if (typeof value === "bigint") return { $: "bigint", value: `${value}` };
    if (Object.is(value, -0)) return { $: "number", value: "-0" };
    if (typeof value === "number" && !Number.isFinite(value)) return { $: "number", value: `${value}` };
    if (typeof value === "function" || typeof value === "symbol")
      throw this.#refusal(`is a ${typeof value}. ${ADVICE}`);
    if (typeof value !== "object" || value === null) return value;
    if (this.#ancestors.includes(value)) throw this.#refusal("makes a cycle");
    if (this.#ancestors.push(value) > MAX_DEPTH) throw this.#refusal(`is nested more than ${MAX_DEPTH} levels deep`);
    const flat = this.#container(value);
    this.#ancestors.pop();
    return flat;
  }

  #container(value: object): unknown {
    const prototype = Object.getPrototypeOf(value);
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
    if (Object.getOwnPropertySymbols(value).length > 0) throw this.#refusal("has a symbol for a key");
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
    const tagged = { $: name, offset: this.length, bytes: value.byteLength };
    this.parts.push(new Uint8Array(buffer, start, value.byteLength));
    this.length += value.byteLength;
    return tagged;
  }

  #refusal(problem: string): DistributedError {
    const steps = this.#path.slice(0, 8).map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`));
    return new DistributedError("tensor", `the state cannot be committed: state${steps.join("")} ${problem}`);
  }
}

export function takeSnapshot(state: unknown): Uint8Array {
  const flattening = new Flattening();
  const text = Buffer.from(JSON.stringify(flattening.flatten(state)));
  const size = 4 + text.length + flattening.length;
  if (size > MAX_BYTES) {
    const message = `the state cannot be committed: it takes ${formatBytes(size)}, and must stay under 4 GiB`;
    throw new DistributedError("tensor", message);
  }
  const snapshot = new Uint8Array(size);
  new DataView(snapshot.buffer).setUint32(0, text.length, true);
  let at = 4;
  for (const part of [text, ...flattening.parts]) {
    snapshot.set(part, at);
    at += part.length;
  }
  return snapshot;
}

/** The result shares no memory with the snapshot. */
export function restoreSnapshot(snapshot: Uint8Array): unknown {
  const end = 4 + new DataView(snapshot.buffer, snapshot.byteOffset).getUint32(0, true);
  const text = new TextDecoder().decode(snapshot.subarray(4, end));
  return revive(JSON.parse(text), snapshot.subarray(end));
}

function revive(flat: unknown, data: Uint8Array): unknown {
  if (typeof flat !== "object" || flat === null) return flat;
  if (Array.isArray(flat)) return flat.map((item) => revive(item, data));
  if (!Object.hasOwn(flat, "$")) return Object.fromEntries(revive(Object.entries(flat), data) as []);
  const { $: type, value, offset = 0, bytes = 0 } = flat as Tagged;
  const inner = revive(value, data) as never;
  if (type === "undefined") return undefined;
  if (type === "number") return Number(inner);
  if (type === "bigint") return BigInt(inner);
  if (type === "Date") return new Date(inner);
  if (type === "Map") return new Map(inner);
  if (type === "Set") return new Set(inner);
  if (type === "Object") return Object.fromEntries(inner);
  if (type === "dictionary") return Object.setPrototypeOf(Object.fromEntries(inner), null);
  const { buffer } = new Uint8Array(data.subarray(offset, offset + bytes));
  if (type === "ArrayBuffer") return buffer;
  if (type === "Buffer") return Buffer.from(buffer);
  const View = VIEWS.find(({ name }) => name === type);
  if (!View) throw new DistributedError("configuration", `the saved state holds a value of the unknown type ${type}`);
  return new View(buffer);
}
