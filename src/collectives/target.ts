// An array that the program gives for a collective's result, in place of a new one.
import { type AnyElements, checkElements, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { native } from "../native/index.ts";

export function checkTarget(type: ElementType, wanted: unknown, data: AnyElements): Elements {
  const target = checkElements(type, wanted, "the target");
  // Addresses are compared, as two `localView`s of a very large part are one memory in two buffers, as are clones of a shared buffer.
  if (native.arraysOverlap(target, data)) {
    throw new DistributedError("tensor", "the target overlaps the data. Give it memory of its own.");
  }
  return target as Elements;
}

/** The start of the target, or the target itself if the result fills it. */
export function fitTarget(target: Elements, length: number): Elements {
  if (target.length === length) return target;
  if (target.length > length) return target.subarray(0, length);
  throw new DistributedError("tensor", `the target has ${target.length} elements, but the result has ${length}`);
}
