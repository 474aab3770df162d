// A snapshot is a deep copy of the training state, as bytes: the length of a JSON text, that text, and the raw bytes of
// the arrays. Checkpoints hold snapshots, so unlike the wire format this one changes only with their version.

import { DistributedError } from "../../base/errors.ts";
import { formatBytes } from "../../base/format.ts";
import {
  BINARY_TYPES,
  type Binary,
  type BinaryType,
  defineOwn,
  type Problem,
  type Step,
  Walker,
} from "../../codec/index.ts";
import { DataReader, layOut, MAX_BUFFER_BYTES, type Placement, type View } from "./snapshot-data.ts";

const MAX_DEPTH = 500;
const MAX_BYTES = MAX_BUFFER_BYTES - 2 ** 20;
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

/** The writer that turns one value into a tree of JSON nodes, and lists the arrays whose bytes must follow. */
class SnapshotWriter extends Walker<unknown> {
  readonly #views = new Map<ArrayBufferLike, View[]>();
  /** The node of each object that has been walked. */
  readonly #nodes = new Map<object, unknown>();
  /** The numbers of the nodes whose objects appeared again. */
  readonly #ids = new Map<unknown, number>();

  constructor() {
    super(MAX_DEPTH, false);
  }

  /** Returns the JSON text, and then the data in pieces. */
  write(state: unknown): Uint8Array[] {
    const root = this.walk(state);
    const data = layOut(this.#views);
    const ids = this.#ids;
    // Only now is it known which first appearances need a number.
    const number = (_: string, node: unknown) => {
      const id = ids.get(node);
      return ids.delete(node) ? { $: "shared", id, value: node } : node;
    };
    return [Buffer.from(JSON.stringify(root, ids.size > 0 ? number : undefined)), ...data];
  }

  protected override container(value: object): unknown {
    const earlier = this.#nodes.get(value);
    if (earlier) return { $: "same", id: this.#ids.getOrInsert(earlier, this.#ids.size) };
    const node = super.container(value);
    this.#nodes.set(value, node);
    return node;
  }

  protected primitive(value: unknown): unknown {
    if (value === undefined) return { $: "undefined" };
    if (typeof value === "bigint") return { $: "bigint", value: `${value}` };
    if (Object.is(value, -0)) return { $: "number", value: "-0" };
    return typeof value === "number" && !Number.isFinite(value) ? { $: "number", value: `${value}` } : value;
  }

  protected array(array: unknown[]): unknown {
    const nodes = [];
    for (let index = 0; index < array.length; index++) nodes.push(this.element(array, index));
    return nodes;
  }

  protected object(object: object, keys: readonly string[], isDictionary: boolean): unknown {
    const pairs = this.#pairs(object, keys);
    if (isDictionary) return { $: "dictionary", value: pairs };
    return Object.hasOwn(object, "$") ? { $: "Object", value: pairs } : Object.fromEntries(pairs);
  }

  #pairs(object: object, keys: readonly string[]): [string, unknown][] {
    return keys.map((key) => [key, this.property(object, key)]);
  }

  protected collection(type: "Map" | "Set", items: unknown[]): Tagged {
    const nodes = items.map((item, index) => this.child(index, item));
    if (type === "Set") return { $: type, value: nodes };
    return { $: type, value: Array.from({ length: nodes.length / 2 }, (_, at) => [nodes[2 * at], nodes[2 * at + 1]]) };
  }

  protected date(milliseconds: number): Tagged {
    return { $: "Date", value: this.primitive(milliseconds) };
  }

  protected binary(value: Binary, { name }: BinaryType, keys: readonly string[]): Tagged {
    const isView = ArrayBuffer.isView(value);
    const node: Tagged & Placement = { $: name, offset: 0, bytes: value.byteLength };
    const views = this.#views.getOrInsert(isView ? value.buffer : value, []);
    views.push({ byteOffset: isView ? value.byteOffset : 0, placement: node });
    if (keys.length > 0) node.properties = this.#pairs(value, keys);
    return node;
  }

  protected refusal(problem: Problem): DistributedError {
    return cannotCommit(`state${this.path().flatMap(showStep).slice(0, 8).join("")} ${describe(problem)}`);
  }
}

function cannotCommit(problem: string): DistributedError {
  return new DistributedError("tensor", `the state cannot be committed: ${problem}`);
}

/** A Map is shown as a list of pairs. */
function showStep(step: Step): string[] {
  if (typeof step !== "object") return [typeof step === "number" ? `[${step}]` : `.${step}`];
  return step.of === "Set" ? [`[${step.index}]`] : [`[${step.index}]`, step.of === "Map keys" ? "[0]" : "[1]"];
}

function describe(problem: Problem): string {
  switch (problem.is) {
    case "instance":
      return `is an instance of ${problem.className || "a class"}. ${ADVICE}`;
    case "cycle":
      return "makes a cycle";
    case "too deep":
      return `is nested more than ${MAX_DEPTH} levels deep`;
    case "detached":
      return "is detached: its memory was freed or transferred";
    case "lost keys": {
      const key = problem.keys.at(-1);
      if (typeof key === "symbol") return "has a symbol for a key";
      return `has the property ${JSON.stringify(key)}, which would be lost. Keep it in a plain object.`;
    }
    default:
      return `is a ${problem.is}. ${ADVICE}`;
  }
}

export function takeSnapshot(state: unknown): Uint8Array {
  const pieces = new SnapshotWriter().write(state);
  const size = pieces.reduce((sum, piece) => sum + piece.length, 4);
  if (size > MAX_BYTES) throw cannotCommit(`it takes ${formatBytes(size)}, and must stay under 4 GiB`);
  const snapshot = new Uint8Array(size);
  new DataView(snapshot.buffer).setUint32(0, pieces[0].length, true);
  let at = 4;
  for (const piece of pieces) {
    snapshot.set(piece, at);
    at += piece.length;
  }
  return snapshot;
}

/** The result shares no memory with the snapshot. Throws a plain Error that says what is wrong with a damaged one. */
export function restoreSnapshot(snapshot: Uint8Array): unknown {
  const end = 4 + (snapshot.length < 4 ? 0 : new DataView(snapshot.buffer, snapshot.byteOffset).getUint32(0, true));
  if (end > snapshot.length) throw new Error("its text is cut short");
  const text = new TextDecoder("utf-8", { fatal: true }).decode(snapshot.subarray(4, end));
  return new SnapshotReader(new DataReader(snapshot.subarray(end))).read(JSON.parse(text), 0);
}

/** Turns JSON nodes back into values, and trusts none of them. */
class SnapshotReader {
  /** By number, the objects that will appear again. */
  readonly #shared = new Map<unknown, unknown>();

  constructor(private readonly data: DataReader) {}

  /** `depth` counts the nodes around this one. An object that appears twice adds one to its own level. */
  read(node: unknown, depth: number): unknown {
    if (typeof node !== "object" || node === null) return node;
    if (depth > 2 * MAX_DEPTH + 1) throw new Error("it nests too deeply");
    if (Array.isArray(node)) return node.map((item) => this.read(item, depth + 1));
    if (!Object.hasOwn(node, "$")) return Object.fromEntries(this.#pairs(Object.entries(node), depth));
    const { $: type, value, id } = node as Tagged;
    switch (type) {
      case "shared":
        return this.#shared.set(id, this.read(value, depth + 1)).get(id);
      case "same":
        return expect(this.#shared.get(id), this.#shared.has(id), "a repeated object");
      case "undefined":
        return undefined;
      case "number":
        return Number(expect(value, ["-0", "NaN", "Infinity", "-Infinity"].includes(value as string), "a number"));
      case "bigint":
        return BigInt(expect(value as string, typeof value === "string" && /^-?\d+$/.test(value), "a bigint"));
      case "Date": {
        const time = this.read(value, depth + 1);
        return new Date(expect(time as number, typeof time === "number", "a Date"));
      }
      case "Set":
        return new Set(this.read(expect(value, Array.isArray(value), "a Set"), depth) as unknown[]);
      case "Map":
        return new Map(this.#pairs(value, depth, true));
      case "Object":
        return Object.fromEntries(this.#pairs(value, depth));
      case "dictionary":
        return Object.setPrototypeOf(Object.fromEntries(this.#pairs(value, depth)), null);
      default:
        return this.#binary(node as Tagged & Placement, depth);
    }
  }

  #pairs(pairs: unknown, depth: number, anyKey = false): [string, unknown][] {
    return expect(pairs as unknown[][], Array.isArray(pairs), "a list of pairs").map((pair) => {
      expect(pair, Array.isArray(pair) && pair.length === 2 && (anyKey || typeof pair[0] === "string"), "a pair");
      return [this.read(pair[0], depth + 1) as string, this.read(pair[1], depth + 1)];
    });
  }

  #binary(node: Tagged & Placement, depth: number): Binary {
    const type = BINARY_TYPES.find(({ name }) => name === node.$);
    if (!type) throw new Error(`it holds a value of the unknown type ${JSON.stringify(node.$).slice(0, 60)}`);
    const array = type.over(this.data.read(node), node.start ?? 0, node.bytes);
    for (const [key, value] of this.#pairs(node.properties ?? [], depth)) defineOwn(array, key, value);
    return array;
  }
}

function expect<T>(value: T, isValid: boolean, what: string): T {
  if (!isValid) throw new Error(`${what} is malformed`);
  return value;
}
