import { checkOperand, type DType, type Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { Handle } from "../messages/handle.ts";
import { loadElement } from "./atomics.ts";
import { COMPARISONS } from "./conditions.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison } from "./region-types.ts";
import { WatchedRange } from "./watched-range.ts";

export async function waitUntil(
  handle: Handle<RegionMemory>,
  offset: number,
  test: Comparison,
  value: unknown,
): Promise<Value<DType>> {
  const memory = handle.object.resource;
  const { type, team } = memory;
  const compare = COMPARISONS.get(test);
  if (!compare) {
    throw new DistributedError(
      "tensor",
      `${show(test)} is not a test. Use one of ${[...COMPARISONS.keys()].join(" ")}.`,
    );
  }
  const checked = checkOperand(type, value);
  const operand = type.name === "f32" ? Math.fround(checked as number) : checked;
  const element = loadElement(memory.localView(offset, 1), 0, type);
  if (element !== undefined && compare(element, operand)) return team.runtime.yieldIfDue(element);

  return new Promise((resolve, reject) => WatchedRange.of(handle, offset).add(offset, test, operand, resolve, reject));
}
