import * as types from "node:util/types";
import { isOutOfBounds } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes, show } from "../base/format.ts";
import { ownProperties } from "../base/own-properties.ts";
import { type Binary, binaryCode, bytesOf, utf8Encoder } from "./binary.ts";
import { type HandleRef, isHandle, PACK } from "./handles.ts";
import { MAX_DEPTH, MAX_VALUE_BYTES } from "./limits.ts";
import { hasOnlyElements, mayHaveGetter, plainKeys } from "./shape.ts";
import { type Attachment, ERROR_CLASSES, Kind, type Tree } from "./tree.ts";

/** What each item counts towards the size limit, beside its text or bytes: no less than its encoding takes. */
const ITEM_BYTES = 9;
const NODE_BYTES = 32;
const MAX_INLINE_STRING = 1024;
/** These matter although they are not enumerable. */
const ERROR_KEYS = ["message", "stack", "code", "cause", "errors", "error", "suppressed"];
const ADVICE =
  "A message carries primitives, arrays, plain objects, Map, Set, Date, Error, ArrayBuffer, typed arrays and handles.";

/** A property's key, an array's index, or a position in a Map or Set. */
type Step = string | number | { of: "keys" | "values"; index: number };

/** Checks one value and turns it into a tree. Its state is its own, so a getter may start another. */
export class Lowering {
  readonly attachments: Attachment[] = [];
  readonly parcels: HandleRef[] = [];
  /** Whether a getter or a proxy's trap may have run, and so may have done anything. */
  ranUserCode = false;
  private size = 0;
  private readonly ancestors: object[] = [];
  private readonly path: Step[] = [];

  /** A lenient lowering puts a description in place of a handle, and of whatever it would else refuse. */
  constructor(
    private readonly rootName: string,
    private readonly lenient: boolean,
  ) {}

  lower(value: unknown): Tree {
    if (!this.lenient) return this.item(value);
    const marks = [this.ancestors, this.path, this.attachments].map((list) => [list, list.length] as const);
    try {
      return this.item(value);
    } catch (error) {
      if (this.size > MAX_VALUE_BYTES) throw error;
      for (const [list, length] of marks) list.length = length;
      return this.string(show(value));
    }
  }

  private item(value: unknown): Tree {
    this.charge(ITEM_BYTES);
    switch (typeof value) {
      case "number":
        return Object.is(value, -0) ? [Kind.negativeZero] : value;
      case "string":
        return this.string(value);
      case "bigint":
        return [Kind.bigint, value < 0n, this.string((value < 0n ? -value : value).toString(16))];
      case "function":
      case "symbol":
        throw this.refusal(`is a ${typeof value}. ${ADVICE}`);
      case "object":
        return value === null ? null : this.container(value);
      default:
        return value as boolean | undefined;
    }
  }

  private child(step: Step, value: unknown): Tree {
    this.path.push(step);
    const tree = this.lower(value);
    this.path.pop();
    return tree;
  }

  private property(owner: object, key: string | number): Tree {
    this.ranUserCode ||= mayHaveGetter(owner, key);
    return this.child(key, (owner as Record<string, unknown>)[key]);
  }

  private string(text: string): Tree {
    if (!text.isWellFormed()) {
      const write = (space: Uint8Array) =>
        Buffer.from(space.buffer, space.byteOffset, space.length).write(text, "utf16le");
      return [Kind.utf16, this.attach(2 * text.length, write)];
    }
    const length = Buffer.byteLength(text);
    // cbor-x may take a leading U+FEFF for a byte order mark.
    if (length > MAX_INLINE_STRING || text.startsWith("\ufeff")) {
      return [Kind.utf8, this.attach(length, (space) => utf8Encoder.encodeInto(text, space))];
    }
    this.charge(ITEM_BYTES + length);
    return text;
  }

  private attach(length: number, write: Attachment["write"]): number {
    this.charge(NODE_BYTES + length);
    this.attachments.push({ length, write });
    return length;
  }

  private container(value: object): Tree {
    const first = this.ancestors.indexOf(value);
    if (first >= 0) throw this.refusal(`leads back to ${this.where(first)}. A message cannot hold a cycle.`);
    if (this.ancestors.length >= MAX_DEPTH) throw this.refusal(`is nested more than ${MAX_DEPTH} levels deep.`);
    this.charge(NODE_BYTES);
    this.ranUserCode ||= types.isProxy(value);
    this.ancestors.push(value);
    const tree = this.byClass(value, Object.getPrototypeOf(value));
    this.ancestors.pop();
    return tree;
  }

  private byClass(value: object, prototype: object | null): Tree {
    if (isHandle(value)) return this.handle(value);
    if (prototype === Array.prototype && Array.isArray(value)) return this.array(value);
    if (prototype === Object.prototype) return this.object(Kind.object, value);
    if (prototype === null) return this.object(Kind.objectWithoutPrototype, value);
    if (value instanceof Error) return this.error(value);
    const code = binaryCode(prototype);
    if (code !== undefined && ArrayBuffer.isView(value)) return this.typedArray(code, value);
    const tree = this.builtIn(value, prototype, code);
    if (!tree) throw this.refusal(`is an instance of ${prototype.constructor?.name || "a nameless class"}. ${ADVICE}`);
    const [extra] = Reflect.ownKeys(value);
    if (extra !== undefined) throw this.lostProperty(extra);
    return tree;
  }

  private builtIn(value: object, prototype: object, code: number | undefined): Tree[] | undefined {
    if (code !== undefined && types.isArrayBuffer(value)) {
      if (value.resizable) throw this.refusal("is a resizable ArrayBuffer. Send a typed array over it.");
      return this.binary(code, value);
    }
    if (prototype === Date.prototype && types.isDate(value)) return [Kind.date, value.getTime()];
    const isMap = prototype === Map.prototype && types.isMap(value);
    if (!isMap && !(prototype === Set.prototype && types.isSet(value))) return undefined;
    const tree: Tree[] = [isMap ? Kind.map : Kind.set];
    let index = 0;
    (value as Map<unknown, unknown>).forEach((item, key) => {
      if (isMap) tree.push(this.child({ of: "keys", index }, key));
      tree.push(this.child({ of: "values", index: index++ }, item));
    });
    return tree;
  }

  private array(array: unknown[]): Tree {
    const length = array.length;
    if (length * ITEM_BYTES > MAX_VALUE_BYTES) this.charge(length * ITEM_BYTES);
    const tree: Tree[] = [Kind.array];
    for (let i = 0; i < length; i++) {
      if (!(i in array)) throw this.refusal(`is a sparse array, with no element ${i}. Fill its holes.`);
      tree.push(this.property(array, i));
    }
    if (hasOnlyElements(array)) return tree;
    throw this.lostProperty(Object.keys(array)[length] ?? Object.getOwnPropertySymbols(array)[0]);
  }

  private object(kind: number, object: object): Tree {
    const keys = plainKeys(object);
    if (!keys) {
      const enumerable: unknown[] = Object.keys(object);
      throw this.lostProperty(Reflect.ownKeys(object).find((key) => !enumerable.includes(key)));
    }
    const tree: Tree[] = [kind];
    for (const key of keys) tree.push(this.string(key), this.property(object, key));
    return tree;
  }

  private error(error: Error): Tree {
    // Reading a stack may call Error.prepareStackTrace.
    this.ranUserCode = true;
    const index = ERROR_CLASSES.findIndex((type) => error instanceof type);
    const base = ERROR_CLASSES[index];
    const enumerable = new Set(Object.keys(error));
    // A subclass that sets no name of its own inherits its parent's.
    const name = error.name === base.name ? error.constructor?.name || error.name : error.name;
    const tree: Tree[] = [Kind.error, index];
    if (name !== base.name || base === DOMException || enumerable.has("name")) {
      tree.push("name", enumerable.has("name"), this.child("name", name));
    }
    // A DOMException's code follows from its name.
    const hidden = ERROR_KEYS.filter((key) => key in error && !(key === "code" && base === DOMException));
    for (const key of new Set([...hidden, ...enumerable])) {
      if (key !== "name") tree.push(this.string(key), enumerable.has(key), this.errorProperty(error, key));
    }
    return tree;
  }

  private errorProperty(error: Error, key: string): Tree {
    try {
      return this.property(error, key);
    } catch (problem) {
      if (!this.lenient || this.size > MAX_VALUE_BYTES) throw problem;
      return `[the getter of ${key.slice(0, 100).toWellFormed()} threw]`;
    }
  }

  private typedArray(code: number, view: ArrayBufferView): Tree {
    const [symbol] = Object.getOwnPropertySymbols(view);
    if (symbol) throw this.lostProperty(symbol);
    const tree = this.binary(code, view);
    for (const key of ownProperties(view)) tree.push(this.string(key), this.property(view, key));
    return tree;
  }

  private binary(code: number, value: Binary): Tree[] {
    const length = value.byteLength;
    if (ArrayBuffer.isView(value) ? isOutOfBounds(value) : value.detached) {
      throw this.refusal("is detached: its memory was freed or transferred, or has shrunk.");
    }
    this.attach(length, (space) => {
      if (value.byteLength === length) return space.set(bytesOf(value));
      throw new DistributedError("tensor", "cannot send this value: one of its getters resized an array within it.");
    });
    return [Kind.binary, code, length];
  }

  private handle(handle: { [PACK](): HandleRef }): Tree {
    if (this.lenient) return this.string(show(handle));
    const parcel = handle[PACK]();
    this.parcels.push(parcel);
    return [Kind.handle, parcel.type, ...parcel.fields.map((field) => this.item(field))];
  }

  private charge(bytes: number): void {
    this.size += bytes;
    if (this.size <= MAX_VALUE_BYTES) return;
    const limit = formatBytes(MAX_VALUE_BYTES);
    throw this.refusal(
      `brings it to ${this.size} bytes, past the limit of ${limit}. Send it in pieces, or use a region.`,
    );
  }

  private lostProperty(key: PropertyKey | undefined): DistributedError {
    return this.refusal(`has the property ${show(key)}, which would not arrive. Send a copy without it.`);
  }

  private refusal(problem: string): DistributedError {
    return new DistributedError("tensor", `cannot send this value: ${this.where(this.path.length)} ${problem}`);
  }

  private where(depth: number): string {
    const steps = this.path.slice(0, depth).map(showStep);
    if (steps.length > 16) steps.splice(8, steps.length - 12, "…");
    return this.rootName + steps.join("");
  }
}

function showStep(step: Step): string {
  if (typeof step === "object") return `.${step.of}()[${step.index}]`;
  return typeof step === "string" && /^[A-Za-z_$][\w$]{0,59}$/.test(step) ? `.${step}` : `[${show(step)}]`;
}
