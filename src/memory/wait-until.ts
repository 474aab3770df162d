import { checkOperand, type DType, type Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { Handle } from "../messages/handle.ts";
import { native } from "../native/index.ts";
import { fence } from "./fence.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison } from "./region-types.ts";

type Scalar = number | bigint;

const COMPARISONS = new Map<Comparison, (element: Scalar, value: Scalar) => boolean>([
  ["==", (element, value) => element === value],
  ["!=", (element, value) => element !== value],
  ["<", (element, value) => element < value],
  ["<=", (element, value) => element <= value],
  [">", (element, value) => element > value],
  [">=", (element, value) => element >= value],
]);

export async function waitUntil<D extends DType>(
  handle: Handle<RegionMemory<D>>,
  offset: number,
  test: Comparison,
  value: unknown,
): Promise<Value<D>> {
  const memory = handle.object.resource;
  const { type, team } = memory;
  const compare = COMPARISONS.get(test);
  if (!compare) {
    throw new DistributedError(
      "tensor",
      `${show(test)} is not a test. Use one of ${[...COMPARISONS.keys()].join(" ")}.`,
    );
  }
  const operand = checkOperand(type, value);
  const wanted = type.name === "f32" ? Math.fround(operand as number) : operand;
  let view = memory.localView(offset, 1);
  const check = () => {
    if (!handle.live || view.length === 0) view = handle.object.resource.localView(offset, 1);
    const element = view[0] as Value<D>;
    fence();
    return compare(element, wanted) ? element : undefined;
  };
  const describe = () => ({
    text: `waitUntil waits for element ${offset}, now ${view[0]}, to be ${test} ${wanted}`,
    pes: [],
  });
  const watch = () => {
    const seen = view.slice();
    if (seen.length === 0 || compare(seen[0], wanted)) return false;
    native.watchElement(view, seen);
    return true;
  };
  const element = check();
  return element === undefined ? team.runtime.watchers.until(check, describe, watch) : team.runtime.fairly(element);
}
