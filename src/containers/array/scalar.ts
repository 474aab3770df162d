// Calls on one element that return its value. They go straight to mapped memory when no earlier call is unfinished, and
// otherwise join the batch of scalar calls.
import { checkOperand, type DType, type Elements, type Value } from "../../base/dtype.ts";
import { OP } from "../../base/operations.ts";
import { hasLostPeer, loadElement } from "../../memory/atomics.ts";
import { checkScalar } from "./checks.ts";
import type { Core } from "./core.ts";
import type { View } from "./view.ts";

type Scalar = Value<DType>;

/** Applies the operation to mapped memory. Gives undefined if native code must do it instead. */
function inPlace(core: Core, op: number, index: number, value: unknown, expected?: Scalar): Scalar | undefined {
  if (!core.direct || (core.type.float && op !== OP.load) || hasLostPeer()) return undefined;
  const part = core.layout.owner(index);
  const offset = core.layout.countBelow(part, index);
  const memory = core.storage.mapped(part);
  if (memory === undefined || offset >= memory.length) return undefined;
  if (op !== OP.load) return update(memory, op, offset, checkScalar(core.type, op, value), expected);
  return loadElement(memory, offset, core.type);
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
    core.batcher.cursor.add(view, op, index, value);
    return new Promise((resolve, reject) => core.batcher.fetch(resolve, reject, expected));
  } catch (error) {
    return Promise.reject(error);
  }
}

export function loadSync(view: View, index: unknown): Scalar {
  const core = view.live;
  const place = view.place(index);
  return inPlace(core, OP.load, place, 0) ?? loadBatched(view, index);
}

function loadBatched(view: View, index: unknown): Scalar {
  const { batcher, operations } = view.core;
  return operations.wait((resolve, reject) => {
    batcher.cursor.add(view, OP.load, index, 0);
    batcher.fetch(resolve, reject);
    batcher.flush();
  });
}
