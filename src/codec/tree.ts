// The general form is a tree of what cbor-x carries unchanged: arrays, ordinary numbers, short well-formed strings,
// booleans, null and undefined. Everything else becomes a node, an array that starts with its kind. Raw bytes and long
// text stay out of the tree and follow it, in the order of their nodes, so that they are copied only once.
import { DistributedError } from "../base/errors.ts";

export type Tree = undefined | null | boolean | number | string | Tree[];

export const Kind = {
  /** The elements. */
  array: 0,
  /** Key, value, key, value. */
  object: 1,
  objectWithoutPrototype: 2,
  map: 3,
  set: 4,
  /** Milliseconds. */
  date: 5,
  /** An index into ERROR_CLASSES; then a key, whether it is enumerable and a value for each property. */
  error: 6,
  /** The type, then the fields. */
  handle: 7,
  negativeZero: 8,
  /** Whether it is negative, and its magnitude in hexadecimal, which converts in linear time. */
  bigint: 9,
  /** The type's code and the number of attached bytes; then a key and a value for each of a typed array's properties. */
  binary: 10,
  /** The number of attached bytes. */
  utf8: 11,
  utf16: 12,
} as const;

/** The classes that an error keeps. Any other arrives as its nearest ancestor here, under its own name. */
export const ERROR_CLASSES = [
  DistributedError,
  AggregateError,
  DOMException,
  EvalError,
  RangeError,
  ReferenceError,
  SuppressedError,
  SyntaxError,
  TypeError,
  URIError,
  Error,
];

export interface Attachment {
  readonly length: number;
  /** `space` is exactly `length` bytes. */
  write(space: Uint8Array): void;
}
