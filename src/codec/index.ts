// Serializes the values that messages and collectives carry, and deserializes them.
import { corruptValue, Deserializer } from "./deserializer.ts";
import type { Arrival, HandleRef } from "./handles.ts";
import { NO_ROOM } from "./output.ts";
import { LenientSerializer, Serializer } from "./serializer.ts";

export { BINARY_TYPES, type Binary, type BinaryType } from "./binary.ts";
export { type Arrival, type Borrowed, type HandleRef, PACK, registerHandleType } from "./handles.ts";
export { RunReader, RunWriter } from "./object-run.ts";
export { defineOwn, hasProperties, plainCopy } from "./shape.ts";
export { type Problem, type Step, Walker } from "./walker.ts";
export { MAX_VALUE_BYTES } from "./wire.ts";

/** The name of the value in an error's path. */
export type Root = "value" | "args" | "args[0]";

const serializer = new Serializer();
/** A getter may serialize another value while `serializer` is in use. */
let busy = false;

/** Returns new bytes. Appends to `refs` a reference for each handle in the value, and none if it throws. */
export function serialize(value: unknown, refs: HandleRef[]): Uint8Array {
  return serializeInto(value, refs, NO_ROOM, 0) as Uint8Array;
}

/**
 * As `serialize`, but if the bytes fit `target` from `offset` on, they go there and the result is their end offset.
 * Bytes of `target` past that offset may be overwritten.
 *
 * A getter in the value may re-enter the caller, and use `target` or `refs` itself. So once a getter may have run,
 * `target` is left alone and new bytes are returned, and `refs` grows only at the very end.
 *
 * `isPlain` promises that the value is the array of a rest parameter or the result of `plainCopy`.
 */
export function serializeInto(
  value: unknown,
  refs: HandleRef[],
  target: Uint8Array,
  offset: number,
  root: Root = "value",
  isPlain = false,
): number | Uint8Array {
  if (busy) return new Serializer().run(value, refs, target, offset, root, isPlain);
  busy = true;
  try {
    return serializer.run(value, refs, target, offset, root, isPlain);
  } finally {
    busy = false;
  }
}

/** The result shares no memory with `bytes`. Bad bytes give a communication error that names `arrival.source`. */
export function deserialize(bytes: Uint8Array, start: number, end: number, arrival: Arrival): unknown {
  try {
    if (!(start >= 0 && end <= bytes.length)) throw new Error("it is cut short");
    return new Deserializer(bytes, start, end, arrival).whole();
  } catch (cause) {
    throw corruptValue(arrival.source, cause);
  }
}

/** Whatever a handler threw, with descriptions in place of handles and of what cannot be carried. Never throws. */
export function serializeThrown(thrown: unknown): Uint8Array {
  const run = (value: unknown) => new LenientSerializer().run(value, [], NO_ROOM, 0, "error", false) as Uint8Array;
  try {
    return run(thrown);
  } catch {
    return run(summarize(thrown));
  }
}

/** Stands in for a thrown value that is too large to carry, or that throws when it is read. */
function summarize(thrown: unknown): Error {
  const summary = new Error("a handler threw a value that cannot be carried");
  try {
    for (const key of ["name", "message", "stack"] as const) {
      const text = (thrown as Error)[key];
      if (typeof text === "string") summary[key] = text.slice(0, 1 << 16);
    }
  } catch {
    // Even its name or message throws, so the summary keeps its own.
  }
  return summary;
}
