// The wire format of a value: one item, which is a tag byte and what the tag calls for. Numbers are little-endian, and
// a count is itself an integer item. Both ends run the same version, so the format may change with any release.
import { DistributedError } from "../base/errors.ts";

/** No serialized value is longer: 1 GiB of data, and a little for the arguments around it. */
export const MAX_VALUE_BYTES: number = 2 ** 30 + 2 ** 16;
/** How many containers may lie within one another. */
export const MAX_DEPTH = 1000;

/** A byte below this tag is a whole item: the integer of that value. */
export const UNDEFINED = 0xe0;
export const NULL = 0xe1;
export const FALSE = 0xe2;
export const TRUE = 0xe3;
export const INT32 = 0xe4;
export const FLOAT64 = 0xe5;
/** A bigint that fits 8 bytes. */
export const INT64 = 0xe6;
/** A length in one byte, then a byte for each character. */
export const LATIN1 = 0xe7;
/** A count of bytes, then the bytes. */
export const UTF8 = 0xe8;
/** As UTF8, for a string with a lone surrogate. */
export const UTF16 = 0xe9;
/** Whether it is negative, then its magnitude as a string in hexadecimal, which converts in linear time. */
export const BIGINT = 0xea;
// The tags from here on are containers, and count towards MAX_DEPTH.
/** A count, then the elements. */
export const ARRAY = 0xeb;
/**
 * A plain object: the size of its key list in two bytes, that list, then the values. Each key is a length in one byte
 * and Latin-1 characters. The keys lie together so that the reader can cache the whole list.
 */
export const OBJECT = 0xec;
/** A plain object whose keys do not suit OBJECT: a count, then a key and a value for each property. */
export const PAIRS = 0xed;
/** As PAIRS, for an object with no prototype. */
export const DICTIONARY = 0xee;
/** A count of keys and values together, then the two in turn. */
export const MAP = 0xef;
export const SET = 0xf0;
/** Milliseconds. */
export const DATE = 0xf1;
/** The type's code, a count of bytes, the bytes, then its properties as in PAIRS. */
export const BINARY = 0xf2;
/** An index into ERROR_CLASSES, a count, then a key, whether it is enumerable and a value for each property. */
export const ERROR = 0xf3;
/** A handle reference: its type, a count, then its fields. */
export const HANDLE = 0xf4;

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

/** Three views of one 8-byte word, through which floats and bigints turn into bytes and back. */
export const wordHalves = new Int32Array(2);
export const wordAsFloat = new Float64Array(wordHalves.buffer);
export const wordAsBigInt = new BigInt64Array(wordHalves.buffer);
