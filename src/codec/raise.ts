import { copyBinary, utf8Decoder } from "./binary.ts";
import { type Arrival, unpackHandle } from "./handles.ts";
import { ERROR_CLASSES, Kind, type Tree } from "./tree.ts";

/** Turns a tree back into its value, trusting nothing in it. */
export class Raising {
  private at = 0;

  constructor(
    private readonly attached: Uint8Array,
    private readonly arrival: Arrival,
  ) {}

  raiseAll(tree: Tree): unknown {
    const value = this.raise(tree);
    if (this.at !== this.attached.length) throw new Error("bytes follow its end");
    return value;
  }

  private raise(node: Tree): unknown {
    if (!Array.isArray(node)) return node;
    switch (node[0]) {
      case Kind.array:
        return this.items(node);
      case Kind.object:
        return this.object(node, {});
      case Kind.objectWithoutPrototype:
        return this.object(node, Object.create(null));
      case Kind.map: {
        const map = new Map();
        for (let i = 1; i < node.length; i += 2) map.set(this.raise(node[i]), this.raise(node[i + 1]));
        return map;
      }
      case Kind.set:
        return new Set(this.items(node));
      case Kind.date:
        return new Date(this.number(node[1]));
      case Kind.error:
        return this.error(node);
      case Kind.handle: {
        const fields = node.slice(2).map((field) => this.number(field));
        return unpackHandle(this.number(node[1]), fields, this.arrival);
      }
      case Kind.negativeZero:
        return -0;
      case Kind.bigint: {
        const magnitude = BigInt(`0x${this.string(node[2])}`);
        return node[1] ? -magnitude : magnitude;
      }
      case Kind.binary:
        return this.binary(node);
      case Kind.utf8:
        return utf8Decoder.decode(this.attachment(node[1]));
      case Kind.utf16: {
        const units = this.attachment(node[1]);
        return Buffer.from(units.buffer, units.byteOffset, units.length).toString("utf16le");
      }
      default:
        throw new Error("a node is of no known kind");
    }
  }

  private items(node: Tree[]): unknown[] {
    const items = [];
    for (let i = 1; i < node.length; i++) items.push(this.raise(node[i]));
    return items;
  }

  private object(node: Tree[], object: Record<string, unknown>): object {
    for (let i = 1; i < node.length; i += 2) {
      const key = this.string(node[i]);
      if (key === "__proto__") define(object, key, this.raise(node[i + 1]), true);
      else object[key] = this.raise(node[i + 1]);
    }
    return object;
  }

  private binary(node: Tree[]): object {
    const value = copyBinary(this.number(node[1]), this.attachment(node[2]));
    for (let i = 3; i < node.length; i += 2) define(value, this.string(node[i]), this.raise(node[i + 1]), true);
    return value;
  }

  private error(node: Tree[]): Error {
    const type = ERROR_CLASSES[this.number(node[1])];
    if (!type) throw new Error("an error is of no known class");
    const properties = new Map<string, [value: unknown, enumerable: boolean]>();
    for (let i = 2; i < node.length; i += 3) {
      properties.set(this.string(node[i]), [this.raise(node[i + 2]), node[i + 1] === true]);
    }
    const error = blankError(type, properties.get("name")?.[0]);
    for (const [key, [value, enumerable]] of properties) define(error, key, value, enumerable);
    return error;
  }

  private number(node: Tree): number {
    const value = this.raise(node);
    if (typeof value !== "number") throw new Error("a number is missing");
    return value;
  }

  private string(node: Tree): string {
    const value = this.raise(node);
    if (typeof value !== "string") throw new Error("a string is missing");
    return value;
  }

  private attachment(node: Tree): Uint8Array {
    const length = this.number(node);
    const start = this.at;
    if (!Number.isInteger(length) || length < 0 || start + length > this.attached.length)
      throw new Error("it is cut short");
    this.at += length;
    return this.attached.subarray(start, this.at);
  }
}

function blankError(type: (typeof ERROR_CLASSES)[number], name: unknown): Error {
  // Its code follows from the name that it is made with.
  if (type === DOMException) return new DOMException("", String(name));
  return Reflect.construct(type, type === AggregateError ? [[]] : []);
}

function define(object: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
}
