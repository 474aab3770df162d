import { DistributedError } from "./errors.ts";
import { show } from "./format.ts";
import { DTYPE_NAMES } from "./generated/dtype.ts";

interface ArrayTypes<B extends ArrayBufferLike> {
  i8: Int8Array<B>;
  u8: Uint8Array<B>;
  i16: Int16Array<B>;
  u16: Uint16Array<B>;
  i32: Int32Array<B>;
  u32: Uint32Array<B>;
  i64: BigInt64Array<B>;
  u64: BigUint64Array<B>;
  f32: Float32Array<B>;
  f64: Float64Array<B>;
}

/** The name of an element type. */
export type DType = keyof ArrayTypes<ArrayBuffer>;
/** The typed array of an element type. */
export type Elements<D extends DType = DType> = ArrayTypes<ArrayBuffer>[D];
/** What calls accept: elements over any kind of buffer. */
export type AnyElements<D extends DType = DType> = ArrayTypes<ArrayBufferLike>[D];
/** A typed array without the members that could change it. */
export type ReadonlyElements<D extends DType> = Readonly<
  Omit<Elements<D>, "set" | "fill" | "sort" | "reverse" | "copyWithin" | "subarray" | "buffer">
>;
/** One element: a bigint for the 64-bit integer types, and else a number. */
export type Value<D extends DType> = D extends "i64" | "u64" ? bigint : number;
/** One element as an argument. 64-bit types also take a safe integer. */
export type Input<D extends DType> = Value<D> | number;
/** How a reduction combines elements. */
export type ReduceOp = "sum" | "product" | "min" | "max" | "mean" | "and" | "or" | "xor";
export type Bitwise = "and" | "or" | "xor" | "shl" | "shr";
/** An operand of operation `O`. Floats have no bitwise operations. */
export type Operand<D extends DType, O> = O extends Bitwise ? (D extends "f32" | "f64" ? never : Input<D>) : Input<D>;

export interface ElementType<D extends DType = DType> {
  readonly name: D;
  /** What native code knows it by. */
  readonly code: number;
  /** Bytes an element. */
  readonly width: number;
  readonly float: boolean;
  /** Whether its values are bigints. */
  readonly big: boolean;
  /** The numbers that it takes: all safe integers of its sign for the 64-bit types. */
  readonly min: number;
  readonly max: number;
  readonly Array: {
    new (length: number): Elements<D>;
    new (buffer: ArrayBufferLike, byteOffset?: number, length?: number): Elements<D>;
  };
}

const ARRAYS = {
  i8: Int8Array,
  u8: Uint8Array,
  i16: Int16Array,
  u16: Uint16Array,
  i32: Int32Array,
  u32: Uint32Array,
  i64: BigInt64Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};

/** In the order of their native codes. */
export const DTYPES: readonly DType[] = DTYPE_NAMES;

function describe(name: DType, code: number): ElementType {
  const width = ARRAYS[name].BYTES_PER_ELEMENT;
  const float = name.startsWith("f");
  const signed = name.startsWith("i");
  const limit = 2 ** (8 * width - Number(signed));
  const min = float ? -Infinity : signed ? Math.max(-limit, Number.MIN_SAFE_INTEGER) : 0;
  const max = float ? Infinity : Math.min(limit - 1, Number.MAX_SAFE_INTEGER);
  return { name, code, width, float, big: !float && width === 8, min, max, Array: ARRAYS[name] } as ElementType;
}

const TYPES = new Map(DTYPES.map((name, code) => [name, describe(name, code)]));
const TYPES_BY_TAG = new Map([...TYPES.values()].map((type) => [ARRAYS[type.name].name, type]));
const [F32, F64] = [TYPES.get("f32"), TYPES.get("f64")];

export function elementType<D extends DType>(dtype: D): ElementType<D> {
  const type = TYPES.get(dtype);
  if (type) return type as ElementType<D>;
  throw new DistributedError("tensor", `${show(dtype)} is not an element type. Use one of ${DTYPES.join(", ")}.`);
}

/** The element type of a typed array, or undefined for any other value. */
export function elementTypeOf(value: unknown): ElementType | undefined {
  if (!ArrayBuffer.isView(value)) return undefined;
  // Asking for the tag makes a string and hashes it, so the commonest types are tried first.
  if (value instanceof Float32Array) return F32;
  if (value instanceof Float64Array) return F64;
  return TYPES_BY_TAG.get((value as AnyElements)[Symbol.toStringTag]);
}

/** `what` names the argument: "put's source". */
export function checkElements<D extends DType>(type: ElementType<D>, value: unknown, what: string): AnyElements<D> {
  if (value instanceof type.Array) return checkAttached(value, what);
  throw new DistributedError("tensor", `${what} must be a ${ARRAYS[type.name].name}, but is ${show(value)}`);
}

/** Unlike `slice`, which gives a view of the same memory for a Buffer. */
export function copyOf<T extends AnyElements>(elements: T): T {
  return new (elementTypeOf(elements) as ElementType).Array(elements as never) as T;
}

/** Whether a typed array's buffer was detached, or has shrunk from under it. Such an array passes for an empty one. */
export function isOutOfBounds(view: ArrayBufferView): boolean {
  if (view.byteLength > 0) return false;
  try {
    (view as Uint8Array).at(0);
    return false;
  } catch {
    return true;
  }
}

export function checkAttached<T extends AnyElements>(elements: T, what: string): T {
  if (elements.length > 0 || !isOutOfBounds(elements)) return elements;
  throw new DistributedError("runtime", `the memory of ${what} has been freed or transferred, or has shrunk`);
}

/** A length, count or offset. */
export function checkCount(value: unknown, what: string): number {
  if (Number.isSafeInteger(value) && (value as number) >= 0) return value as number;
  throw new DistributedError("tensor", `${what} must be a whole number, 0 or more, but is ${show(value)}`);
}

const SMALL_BIGINTS = Array.from({ length: 256 }, (_, value) => BigInt(value));

/** Making a bigint costs half of what the atomic does, and most operands are small. */
export function toBigInt(value: number): bigint {
  return value >= 0 && value < SMALL_BIGINTS.length ? SMALL_BIGINTS[value] : BigInt(value);
}

/** Returns the operand as the type stores it. A bitwise operand may have either sign. */
export function checkOperand<D extends DType>(type: ElementType<D>, value: unknown, bitwise = false): Value<D> {
  if (typeof value === "number") {
    if (type.big && (value & 0xff) === value) return SMALL_BIGINTS[value & 0xff] as Value<D>;
    if (type.float && !bitwise) return value as Value<D>;
    if (Number.isSafeInteger(value) && value >= type.min && value <= type.max && !type.float) {
      return (type.big ? toBigInt(value) : value) as Value<D>;
    }
  } else if (typeof value === "bigint" && type.big) {
    const fits =
      type.min < 0
        ? value >= -0x8000000000000000n && value <= 0x7fffffffffffffffn
        : value >= 0n && value <= 0xffffffffffffffffn;
    if (fits) return value as Value<D>;
  }
  return checkUnusualOperand(type, value, bitwise) as Value<D>;
}

function checkUnusualOperand(type: ElementType, value: unknown, bitwise: boolean): number | bigint {
  if (type.float) {
    const problem = bitwise ? "has no bitwise operations" : `takes a number, not ${show(value)}`;
    throw new DistributedError("tensor", `${type.name} ${problem}`);
  }
  const bits = BigInt(8 * type.width);
  const low = bitwise || type.min < 0 ? -(1n << (bits - 1n)) : 0n;
  const high = (1n << (bitwise || type.min === 0 ? bits : bits - 1n)) - 1n;
  if (Number.isSafeInteger(value) || (type.big && typeof value === "bigint")) {
    const integer = BigInt(value as number | bigint);
    if (integer >= low && integer <= high) {
      const wrapped = type.min < 0 ? BigInt.asIntN(Number(bits), integer) : BigInt.asUintN(Number(bits), integer);
      return type.big ? wrapped : Number(wrapped);
    }
  }
  const form = type.big ? "a bigint or safe integer" : "an integer";
  throw new DistributedError("tensor", `${type.name} takes ${form} from ${low} to ${high}, not ${show(value)}`);
}
