// The one depth-first walk over a user's value. It classifies each object, refuses what a copy could not reproduce, and
// knows the path to it. A subclass is a writer: it has a method for each kind of value, and words the refusals.
import * as types from "node:util/types";
import { isOutOfBounds } from "../base/dtype.ts";
import { ownProperties } from "../base/own-properties.ts";
import { type Binary, type BinaryType, binaryType } from "./binary.ts";
import { type Handle, PACK } from "./handles.ts";
import { hiddenKeys, NO_KEYS, namedKeys } from "./shape.ts";

/** A property's key, an array's index, or a position in a Map or Set. */
export type Step = string | number | { readonly of: "Map keys" | "Map values" | "Set"; readonly index: number };

/** Why a value is refused. */
export type Problem =
  | { readonly is: "function" | "symbol" | "too deep" | "detached" | "resizable" }
  | { readonly is: "instance"; readonly className: string | undefined }
  | { readonly is: "cycle"; readonly backTo: Step[] }
  | { readonly is: "sparse"; readonly index: number }
  | { readonly is: "lost keys"; readonly keys: readonly PropertyKey[] };

/** A container that the walk is inside. The chain of parents leads to the root. */
export interface Frame {
  readonly container: object;
  readonly parent: Frame | undefined;
  /** 1 for the root. */
  readonly depth: number;
  /** The key or index of the child that is being walked. A Map's keys and values are numbered in turn. */
  step: string | number | undefined;
}

export abstract class Walker<Result> {
  protected frame: Frame | undefined;

  /**
   * A `strict` walk refuses every difference that a copy would have. Otherwise holes become undefined, non-enumerable
   * properties are dropped, and every kind of buffer and view is accepted, with its properties.
   */
  constructor(
    private readonly maxDepth: number,
    private readonly strict: boolean,
  ) {}

  protected abstract primitive(value: undefined | null | boolean | number | bigint | string): Result;
  /** Calls `element` for each index. */
  protected abstract array(array: unknown[]): Result;
  /** Calls `property` for each of `keys`. A dictionary is an object with no prototype. */
  protected abstract object(object: object, keys: readonly string[], isDictionary: boolean): Result;
  /** Calls `child` for each of `items`, with its index. A Map's items are its keys and values in turn. */
  protected abstract collection(type: "Map" | "Set", items: unknown[]): Result;
  protected abstract date(milliseconds: number): Result;
  /** Calls `property` for each of `keys`. */
  protected abstract binary(value: Binary, type: BinaryType, keys: readonly string[]): Result;
  /** A writer that lacks one of these two has such objects refused, as instances of a class. */
  protected error?(error: Error): Result;
  protected handle?(handle: Handle): Result;
  /** The error for a problem with the value at `path()`. */
  protected abstract refusal(problem: Problem): Error;

  protected walk(value: unknown): Result {
    if (typeof value === "object" && value !== null) return this.container(value);
    if (typeof value === "function" || typeof value === "symbol") throw this.refusal({ is: typeof value as "symbol" });
    return this.primitive(value as string);
  }

  protected child(step: string | number, value: unknown): Result {
    const frame = this.frame as Frame;
    frame.step = step;
    const result = this.walk(value);
    frame.step = undefined;
    return result;
  }

  protected property(owner: object, key: string): Result {
    return this.child(key, (owner as Record<string, unknown>)[key]);
  }

  protected element(array: unknown[], index: number): Result {
    const value = array[index];
    if (value === undefined && this.strict && !(index in array)) throw this.refusal({ is: "sparse", index });
    return this.child(index, value);
  }

  protected container(value: object): Result {
    const parent = this.frame;
    for (let frame = parent; frame; frame = frame.parent) {
      if (frame.container === value) throw this.refusal({ is: "cycle", backTo: pathThrough(frame.parent) });
    }
    const depth = parent ? parent.depth + 1 : 1;
    if (depth > this.maxDepth) throw this.refusal({ is: "too deep" });
    this.frame = { container: value, parent, depth, step: undefined };
    const result = this.classify(value);
    this.frame = parent;
    return result;
  }

  /** The steps from the root to the value that is being walked. */
  protected path(): Step[] {
    return pathThrough(this.frame);
  }

  private classify(value: object): Result {
    if (this.handle && PACK in value) return this.handle(value as Handle);
    const prototype = Object.getPrototypeOf(value);
    if (prototype === Object.prototype || prototype === null) {
      const keys = Object.keys(value);
      this.refuseLost(value, hiddenKeys(value, keys));
      return this.object(value, keys, prototype === null);
    }
    if (prototype !== Array.prototype || !Array.isArray(value)) return this.classifyInstance(value, prototype);
    this.refuseLost(value, namedKeys(value));
    this.refuseLost(value, Object.getOwnPropertySymbols(value));
    return this.array(value);
  }

  private classifyInstance(value: object, prototype: object): Result {
    const type = binaryType(prototype);
    if (type && this.isBinary(value, type)) return this.binary(value, type, this.checkBinary(value, type));
    if (this.error && value instanceof Error) return this.error(value);
    const isMap = prototype === Map.prototype && (!this.strict || types.isMap(value));
    const isSet = prototype === Set.prototype && (!this.strict || types.isSet(value));
    if (!isMap && !isSet && !(prototype === Date.prototype && (!this.strict || types.isDate(value)))) {
      throw this.refusal({ is: "instance", className: prototype.constructor?.name });
    }
    this.refuseLost(value, Reflect.ownKeys(value));
    if (!isMap && !isSet) return this.date((value as Date).getTime());
    const items: unknown[] = [];
    (value as Map<unknown, unknown>).forEach((item, key) => void (isMap ? items.push(key, item) : items.push(item)));
    return this.collection(isMap ? "Map" : "Set", items);
  }

  /** A prototype alone proves nothing, as `Object.create` can give it to any object. */
  private isBinary(value: object, { name }: BinaryType): value is Binary {
    if (name === "ArrayBuffer") return types.isArrayBuffer(value);
    return ArrayBuffer.isView(value) && !(this.strict && name === "DataView");
  }

  /** Returns the keys of the properties to copy with the bytes. */
  private checkBinary(value: Binary, { name }: BinaryType): readonly string[] {
    const isView = ArrayBuffer.isView(value);
    this.refuseLost(value, Object.getOwnPropertySymbols(value));
    if (this.strict && !isView && value.resizable) throw this.refusal({ is: "resizable" });
    // Asking a small typed array for its buffer allocates one, so a strict walk does not ask.
    const detached = isView
      ? this.strict
        ? isOutOfBounds(value)
        : (value.buffer as ArrayBuffer).detached
      : value.detached;
    if (detached) throw this.refusal({ is: "detached" });
    if (isView && name !== "DataView") return ownProperties(value);
    if (!this.strict) return Object.keys(value);
    this.refuseLost(value, Reflect.ownKeys(value));
    return NO_KEYS;
  }

  /** `keys` are own properties of `value` that no writer copies. */
  private refuseLost(value: object, keys: readonly PropertyKey[]): void {
    if (keys.length === 0) return;
    const lost = this.strict ? keys : keys.filter((key) => Object.prototype.propertyIsEnumerable.call(value, key));
    if (lost.length > 0) throw this.refusal({ is: "lost keys", keys: lost });
  }
}

function pathThrough(last: Frame | undefined): Step[] {
  const path: Step[] = [];
  for (let frame = last; frame; frame = frame.parent) {
    const { container, step } = frame;
    if (step === undefined) continue;
    if (typeof step === "string" || Array.isArray(container)) path.push(step);
    else if (container instanceof Set) path.push({ of: "Set", index: step });
    else path.push({ of: step % 2 === 0 ? "Map keys" : "Map values", index: step >> 1 });
  }
  return path.reverse();
}
