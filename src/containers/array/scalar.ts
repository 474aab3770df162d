// Calls on one element that want its value. They go straight to mapped memory when nothing is ahead of them, and
// else join the stage.
import { checkOperand, type DType, type Elements, type Value } from "../../base/dtype.ts";
import { OP } from "../../base/operations.ts";
import { FAILED_WORLDS } from "../../memory/failed-worlds.ts";
import { fence } from "../../memory/fence.ts";
import { checkScalar } from "./checks.ts";
import type { Core } from "./core.ts";
import type { View } from "./view.ts";

type Scalar = Value<DType>;

/** The result, or undefined if JavaScript cannot do this one itself. */
function inPlace(core: Core, op: number, index: number, value: unknown, expected?: Scalar): Scalar | undefined {
  if (!core.direct || (core.type.float && op !== OP.load) || FAILED_WORLDS[0] !== 0) return undefined;
  const part = core.layout.owner(index);
  const offset = core.layout.countBelow(part, index);
  const memory = core.storage.mapped(part);
  if (memory === undefined || offset >= memory.length) return undefined;
  if (op !== OP.load) return update(memory, op, offset, checkScalar(core.type, op, value), expected);
  const found = memory[offset];
  fence();
  return found;
}

function update(
  elements: Elements,
  op: number,
  offset: number,
  operand: Scalar,
  expected?: Scalar,
): Scalar | undefined {
  const [memory, value] = [elements as Int32Array, operand as number];
  switch (op) {
    case OP.add:
      return Atomics.add(memory, offset, value);
    case OP.sub:
      return Atomics.sub(memory, offset, value);
    case OP.store:
      return Atomics.exchange(memory, offset, value);
    case OP.compareExchange:
      return Atomics.compareExchange(memory, offset, expected as number, value);
    case OP.and:
      return Atomics.and(memory, offset, value);
    case OP.or:
      return Atomics.or(memory, offset, value);
    case OP.xor:
      return Atomics.xor(memory, offset, value);
    default:
      return undefined;
  }
}

/** Resolves to the element's previous value. */
export function fetch(view: View, op: number, index: unknown, value: unknown, expectation?: unknown): Promise<Scalar> {
  try {
    const core = view.live;
    const place = view.place(index);
    const expected = op === OP.compareExchange ? checkOperand(core.type, expectation) : undefined;
    const previous = inPlace(core, op, place, value, expected);
    if (previous !== undefined) return core.runtime.settled(previous);
    core.stage.cursor.add(view, op, index, value);
    return new Promise((resolve, reject) => core.stage.fetch(resolve, reject, expected));
  } catch (error) {
    return Promise.reject(error);
  }
}

export function loadSync(view: View, index: unknown): Scalar {
  const core = view.live;
  const place = view.place(index);
  return inPlace(core, OP.load, place, 0) ?? loadStaged(view, index);
}

function loadStaged(view: View, index: unknown): Scalar {
  const { stage, operations } = view.core;
  return operations.wait((resolve, reject) => {
    stage.cursor.add(view, OP.load, index, 0);
    stage.fetch(resolve, reject);
    stage.flush();
  });
}
