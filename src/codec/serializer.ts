// The writer that turns a value into the wire format.
import { isProxy } from "node:util/types";
import { DistributedError } from "../base/errors.ts";
import { formatBytes, show } from "../base/format.ts";
import type { Binary, BinaryType } from "./binary.ts";
import { type Handle, type HandleRef, PACK } from "./handles.ts";
import { MAX_INLINE_STRING, MAX_LOOPED, NO_ROOM, Output } from "./output.ts";
import { mayHaveGetter } from "./shape.ts";
import { type Problem, type Step, Walker } from "./walker.ts";
import * as wire from "./wire.ts";

const { MAX_DEPTH, MAX_VALUE_BYTES, ERROR_CLASSES } = wire;

/** What an item and a container count towards the size limit, beside text and raw bytes. Neither takes more. */
const ITEM_BYTES = 9;
const CONTAINER_BYTES = 32;
/** The properties of an error that travel although they are not enumerable. */
const ERROR_KEYS = ["message", "stack", "code", "cause", "errors", "error", "suppressed"];
const ADVICE =
  "A message carries primitives, arrays, plain objects, Map, Set, Date, Error, ArrayBuffer, typed arrays and handles.";

/** Serializes one value at a time, and can be used again. */
export class Serializer extends Walker<void> {
  protected readonly out = new Output();
  /** What the value counts towards the size limit so far. */
  protected size = 0;
  private readonly refs: HandleRef[] = [];
  private root = "";
  /** Whether the result may still go into the caller's buffer, which user code could also write to. */
  private inPlace = false;
  /** Whether the root is known to have no getters. */
  private isPlain = false;

  constructor() {
    super(MAX_DEPTH, true);
  }

  /** See `serializeInto`. */
  run(value: unknown, refs: HandleRef[], target: Uint8Array, offset: number, root: string, isPlain: boolean) {
    this.out.open(target, offset);
    this.size = 0;
    this.root = root;
    this.inPlace = target !== NO_ROOM;
    this.isPlain = isPlain;
    try {
      if (isPlain) this.plainRoot(value as object);
      else this.walk(value);
      const result = this.out.finish(this.inPlace ? target : NO_ROOM, offset);
      for (let i = 0; i < this.refs.length; i++) refs.push(this.refs[i]);
      return result;
    } finally {
      this.out.close();
      this.frame = undefined;
      if (this.refs.length > 0) this.refs.length = 0;
    }
  }

  /** Skips the checks of the root, which would take a third of the time for a small message. */
  private plainRoot(container: object): void {
    this.size = ITEM_BYTES + CONTAINER_BYTES;
    this.frame = { container, parent: undefined, depth: 1, step: undefined };
    if (Array.isArray(container)) this.array(container);
    else this.object(container, Object.keys(container), false);
  }

  /** Called before a getter, a proxy's trap or `Error.prepareStackTrace` may run. */
  protected beforeUserCode(): void {
    this.inPlace = false;
    this.out.spill();
  }

  /** Whether reading from the current container could run a getter that matters. */
  private get watchesGetters(): boolean {
    return this.inPlace && !(this.isPlain && this.frame?.depth === 1);
  }

  protected override container(value: object): void {
    this.charge(ITEM_BYTES + CONTAINER_BYTES);
    if (this.inPlace && isProxy(value)) this.beforeUserCode();
    super.container(value);
  }

  protected primitive(value: undefined | null | boolean | number | bigint | string): void {
    this.charge(ITEM_BYTES);
    if (typeof value === "number") this.number(value);
    else if (typeof value === "string") this.string(value);
    else if (typeof value === "bigint") this.bigint(value);
    else this.out.byte(value === undefined ? wire.UNDEFINED : value === null ? wire.NULL : wire.FALSE + Number(value));
  }

  private number(value: number): void {
    if ((value | 0) === value && (value !== 0 || 1 / value > 0)) this.out.integer(value | 0);
    else this.out.float64(value);
  }

  private bigint(value: bigint): void {
    if (this.out.int64(value)) return;
    this.out.byte(wire.BIGINT);
    this.out.byte(value < 0n ? wire.TRUE : wire.FALSE);
    this.string((value < 0n ? -value : value).toString(16));
  }

  protected string(text: string): void {
    if (text.length <= MAX_LOOPED && this.out.latin1(text)) this.charge(ITEM_BYTES + text.length);
    else this.longString(text);
  }

  private longString(text: string): void {
    const isUtf8 = text.isWellFormed();
    const length = isUtf8 ? Buffer.byteLength(text) : 2 * text.length;
    this.charge((length > MAX_INLINE_STRING ? CONTAINER_BYTES : ITEM_BYTES) + length);
    this.out.byte(isUtf8 ? wire.UTF8 : wire.UTF16);
    this.out.raw(text, length);
  }

  protected array(array: unknown[]): void {
    const { length } = array;
    if (length * ITEM_BYTES > MAX_VALUE_BYTES) this.charge(length * ITEM_BYTES);
    this.out.byte(wire.ARRAY);
    this.out.integer(length);
    const watches = this.watchesGetters;
    for (let index = 0; index < length; index++) {
      if (watches && this.inPlace && mayHaveGetter(array, index)) this.beforeUserCode();
      this.element(array, index);
    }
  }

  protected object(object: object, keys: readonly string[], isDictionary: boolean): void {
    const size = isDictionary ? -1 : this.out.keyList(keys);
    if (size < 0) {
      this.out.byte(isDictionary ? wire.DICTIONARY : wire.PAIRS);
      this.pairs(object, keys);
      return;
    }
    this.charge((ITEM_BYTES - 1) * keys.length + size);
    const watches = this.watchesGetters;
    for (let index = 0; index < keys.length; index++) {
      if (watches && mayHaveGetter(object, keys[index])) this.beforeUserCode();
      this.property(object, keys[index]);
    }
  }

  private pairs(object: object, keys: readonly string[]): void {
    this.out.integer(keys.length);
    for (const key of keys) {
      if (this.watchesGetters && mayHaveGetter(object, key)) this.beforeUserCode();
      this.string(key);
      this.property(object, key);
    }
  }

  protected collection(type: "Map" | "Set", items: unknown[]): void {
    this.out.byte(type === "Map" ? wire.MAP : wire.SET);
    this.out.integer(items.length);
    for (let index = 0; index < items.length; index++) this.child(index, items[index]);
  }

  protected date(milliseconds: number): void {
    this.out.byte(wire.DATE);
    this.number(milliseconds);
  }

  protected binary(value: Binary, { code }: BinaryType, keys: readonly string[]): void {
    this.charge(CONTAINER_BYTES + value.byteLength);
    this.out.byte(wire.BINARY);
    this.out.integer(code);
    this.out.raw(value, value.byteLength);
    this.pairs(value, keys);
  }

  protected override error(error: Error): void {
    if (this.inPlace) this.beforeUserCode();
    const index = ERROR_CLASSES.findIndex((type) => error instanceof type);
    const base = ERROR_CLASSES[index];
    const enumerable = new Set(Object.keys(error));
    // A subclass that sets no name of its own inherits its parent's, so its class name is sent instead.
    const name = error.name === base.name ? error.constructor?.name || error.name : error.name;
    const named = name !== base.name || base === DOMException ? ["name"] : [];
    // A DOMException's code follows from its name.
    const hidden = ERROR_KEYS.filter((key) => key in error && !(key === "code" && base === DOMException));
    const keys = new Set([...named, ...hidden, ...enumerable]);
    this.out.byte(wire.ERROR);
    this.out.integer(index);
    this.out.integer(keys.size);
    for (const key of keys) {
      this.string(key);
      this.out.byte(enumerable.has(key) ? wire.TRUE : wire.FALSE);
      this.child(key, key === "name" ? name : this.errorProperty(error, key));
    }
  }

  protected errorProperty(error: Error, key: string): unknown {
    return Reflect.get(error, key);
  }

  protected override handle(handle: Handle): void {
    const ref = handle[PACK]();
    this.refs.push(ref);
    this.out.byte(wire.HANDLE);
    this.out.integer(ref.type);
    this.out.integer(ref.fields.length);
    for (const field of ref.fields) this.primitive(field);
  }

  private charge(bytes: number): void {
    this.size += bytes;
    if (this.size > MAX_VALUE_BYTES) throw this.tooLarge();
  }

  private tooLarge(): DistributedError {
    const limit = formatBytes(MAX_VALUE_BYTES);
    return this.cannotSend(
      `brings it to ${this.size} bytes, past the limit of ${limit}. Send it in pieces, or use a region.`,
    );
  }

  protected refusal(problem: Problem): DistributedError {
    return this.cannotSend(describe(problem, this.root));
  }

  private cannotSend(problem: string): DistributedError {
    return new DistributedError("tensor", `cannot send this value: ${showPath(this.root, this.path())} ${problem}`);
  }
}

/** For what a handler threw. It writes a description in place of a handle, and of whatever would be refused. */
export class LenientSerializer extends Serializer {
  protected override walk(value: unknown): void {
    const [frame, position] = [this.frame, this.out.position];
    try {
      super.walk(value);
    } catch (error) {
      if (this.size > MAX_VALUE_BYTES) throw error;
      this.frame = frame;
      this.out.rewind(position);
      this.string(show(value));
    }
  }

  protected override errorProperty(error: Error, key: string): unknown {
    try {
      return super.errorProperty(error, key);
    } catch {
      return `[the getter of ${key.slice(0, 100).toWellFormed()} threw]`;
    }
  }

  protected override handle(handle: Handle): void {
    this.string(show(handle));
  }
}

function describe(problem: Problem, root: string): string {
  switch (problem.is) {
    case "function":
    case "symbol":
      return `is a ${problem.is}. ${ADVICE}`;
    case "instance":
      return `is an instance of ${problem.className || "a nameless class"}. ${ADVICE}`;
    case "cycle":
      return `leads back to ${showPath(root, problem.backTo)}. A message cannot hold a cycle.`;
    case "too deep":
      return `is nested more than ${MAX_DEPTH} levels deep.`;
    case "sparse":
      return `is a sparse array, with no element ${problem.index}. Fill its holes.`;
    case "lost keys":
      return `has the property ${show(problem.keys[0])}, which would not arrive. Send a copy without it.`;
    case "detached":
      return "is detached: its memory was freed or transferred, or has shrunk.";
    case "resizable":
      return "is a resizable ArrayBuffer. Send a typed array over it.";
  }
}

function showPath(root: string, path: Step[]): string {
  const steps = path.map(showStep);
  if (steps.length > 16) steps.splice(8, steps.length - 12, "…");
  return root + steps.join("");
}

function showStep(step: Step): string {
  if (typeof step === "object") return `.${step.of === "Map keys" ? "keys" : "values"}()[${step.index}]`;
  return typeof step === "string" && /^[A-Za-z_$][\w$]{0,59}$/.test(step) ? `.${step}` : `[${show(step)}]`;
}
