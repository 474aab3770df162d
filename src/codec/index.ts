// Values to bytes and back. A small plain value takes the compact form, and any other the general form.
import { readCompact } from "./compact-read.ts";
import { GAVE_UP, MAX_COMPACT_BYTES, writeCompact } from "./compact-write.ts";
import { blame } from "./corrupt.ts";
import { GENERAL, readGeneral, writeGeneral } from "./general.ts";
import type { Arrival, HandleRef } from "./handles.ts";
import { Lowering } from "./lower.ts";

export { type Arrival, type Borrowed, type HandleRef, PACK, registerHandleType } from "./handles.ts";
export { MAX_VALUE_BYTES } from "./limits.ts";
export { RunReader, RunWriter } from "./object-run.ts";
export { hasProperties, plainCopy } from "./shape.ts";

/** What errors call the value. */
export type Root = "value" | "args" | "args[0]";

const scratch = new Uint8Array(MAX_COMPACT_BYTES);
const NO_ROOM = new Uint8Array(0);

/**
 * The caller owns the result. Appends one parcel for each handle that `decode` will unpack, and none if it throws.
 */
export function serialize(value: unknown, parcels: HandleRef[]): Uint8Array {
  return serializeInto(value, parcels, NO_ROOM, 0) as Uint8Array;
}

/**
 * Returns the end offset or, if the value did not fit, the whole encoding as `encode` does. Bytes of `target` past the
 * end offset may be overwritten.
 *
 * A getter in the value may re-enter the caller and use `target` itself. So once a getter may have run, `target` is left
 * alone and the whole encoding is returned, as though it did not fit.
 *
 * `isPlain` promises the array of a rest parameter or the result of `plainCopy`, which need fewer checks.
 */
export function serializeInto(
  value: unknown,
  parcels: HandleRef[],
  target: Uint8Array,
  offset: number,
  root: Root = "value",
  isPlain = false,
): number | Uint8Array {
  const parcelCount = parcels.length;
  try {
    const end = writeCompact(value, isPlain, parcels, target, offset);
    if (end !== GAVE_UP) return end;
    parcels.length = parcelCount;
    return writeOtherwise(value, root, isPlain, parcels, target === NO_ROOM ? target : target.subarray(offset), offset);
  } catch (error) {
    parcels.length = parcelCount;
    throw error;
  }
}

function writeOtherwise(
  value: unknown,
  root: Root,
  isPlain: boolean,
  parcels: HandleRef[],
  room: Uint8Array,
  offset: number,
) {
  const parcelCount = parcels.length;
  const end = room.length < scratch.length ? writeCompact(value, isPlain, parcels, scratch, 0) : GAVE_UP;
  if (end !== GAVE_UP) {
    if (end > room.length) return scratch.slice(0, end);
    // The writer asks for a few spare bytes.
    room.set(scratch.subarray(0, end));
    return offset + end;
  }
  parcels.length = parcelCount;
  const lowering = new Lowering(root, false);
  const tree = lowering.lower(value);
  const fits = (length: number) => length <= room.length && !lowering.ranUserCode;
  const out = writeGeneral(tree, lowering.attachments, (length) =>
    fits(length) ? room.subarray(0, length) : allocate(length),
  );
  for (const parcel of lowering.parcels) parcels.push(parcel);
  return fits(out.length) ? offset + out.length : out;
}

function allocate(length: number): Uint8Array {
  return new Uint8Array(length);
}

/** The result shares no memory with `bytes`. Bad bytes give a communication error that names `arrival.source`. */
export function deserialize(bytes: Uint8Array, start: number, end: number, arrival: Arrival): unknown {
  try {
    if (!(start >= 0 && start < end && end <= bytes.length)) throw new Error("it is cut short");
    return bytes[start] === GENERAL
      ? readGeneral(bytes.subarray(start, end), arrival)
      : readCompact(bytes, start, end, arrival);
  } catch (cause) {
    throw blame(arrival.source, cause);
  }
}

/** Whatever a handler threw, with descriptions in place of handles and of what cannot be carried. Never throws. */
export function serializeThrown(thrown: unknown): Uint8Array {
  try {
    return encodeLeniently(thrown);
  } catch {
    return encodeLeniently(summarize(thrown));
  }
}

function encodeLeniently(value: unknown): Uint8Array {
  const lowering = new Lowering("error", true);
  return writeGeneral(lowering.lower(value), lowering.attachments, allocate);
}

/** For what is too large to carry, or throws when looked at. */
function summarize(thrown: unknown): Error {
  const summary = new Error("a handler threw a value that cannot be carried");
  try {
    for (const key of ["name", "message", "stack"] as const) {
      const text = (thrown as Error)[key];
      if (typeof text === "string") summary[key] = text.slice(0, 1 << 16);
    }
  } catch {
    // The summary says all that is known.
  }
  return summary;
}

// The former names, until their callers have moved.
export { deserialize as decode, serialize as encode, serializeInto as encodeInto, serializeThrown as encodeThrown };
export type Parcel = HandleRef;
