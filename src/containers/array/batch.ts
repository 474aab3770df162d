// Calls on many elements, as the native tasks that carry them out.
import { type AnyElements, checkCount, checkElements, copyOf, type Elements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { formatBytes } from "../../base/format.ts";
import { OP } from "../../base/operations.ts";
import { MOST_VIEW_BYTES } from "../../memory/window.ts";
import { native } from "../../native/index.ts";
import { columnOf, indicesOf } from "./columns.ts";
import type { Core } from "./core.ts";
import type { Operation } from "./operation-queue.ts";
import type { View } from "./view.ts";

/** Asks a compare-exchange for equal bits. */
const EXACT = -1;

interface Batch {
  readonly name: string;
  readonly op: number;
  readonly indices: unknown;
  readonly values?: unknown;
  readonly expected?: unknown;
  readonly epsilon?: number;
  readonly fetches?: boolean;
  readonly target?: unknown;
}

/** A bad argument gives a rejected promise, never a throw. */
export function runBatch(view: View, call: Batch): Promise<Elements | undefined> {
  try {
    return view.core.run(batch(view, call));
  } catch (error) {
    return Promise.reject(error);
  }
}

function batch(view: View, call: Batch): Operation<Elements | undefined> {
  const core = view.live;
  const { name, op, epsilon = EXACT } = call;
  const indices = input(core, indicesOf(call.indices));
  const column = (values: unknown, what: string) => input(core, columnOf(core.type, op, values, indices.length, what));
  const values = op === OP.load ? undefined : column(call.values, "values");
  const expected = op === OP.compareExchange ? column(call.expected, "expected values") : undefined;
  const { results, finish } = call.fetches ? output(core, call.target, indices.length) : { finish: () => undefined };
  const buffers = [indices, values, expected, results] as const;
  const start = () => native.arrayBatch(core.id, view.begin, view.length, op, epsilon, ...buffers);
  return { name, buffers, sources: 3, start, finish };
}

export function get(view: View, begin: number, lengthOrTarget: unknown): Operation<Elements> {
  const core = view.live;
  const target =
    typeof lengthOrTarget === "object" ? checkElements(core.type, lengthOrTarget, "the target") : undefined;
  const length = target?.length ?? checkCount(lengthOrTarget, "the length");
  const first = view.placeRange(begin, length);
  const { results, finish } = output(core, target, length);
  return {
    name: "get",
    buffers: [results],
    start: () => native.arrayTransfer(core.id, first, length, false, results),
    finish,
  };
}

export function put(view: View, begin: number, elements: unknown): Operation<void> {
  const core = view.live;
  const source = input(core, checkElements(core.type, elements, "the source"));
  const { length } = source;
  const first = view.placeRange(begin, length);
  const buffers = [source];
  return {
    name: "put",
    buffers,
    sources: 1,
    start: () => native.arrayTransfer(core.id, first, length, true, buffers[0]),
    finish() {},
  };
}

/** An argument that is a view of the array itself is copied, as the call might change it halfway. */
function input(core: Core, elements: AnyElements): AnyElements {
  return core.storage.holds(elements) ? copyOf(elements) : elements;
}

function output(core: Core, wanted: unknown, length: number): { results: Elements; finish(): Elements } {
  const { type } = core;
  const target = wanted === undefined ? undefined : (checkElements(type, wanted, "the target") as Elements);
  if (target && target.length !== length) {
    throw new DistributedError("tensor", `the target has ${target.length} elements, but there are ${length} indices`);
  }
  if (target && !core.storage.holds(target)) return { results: target, finish: () => target };
  if (length * type.width > MOST_VIEW_BYTES) {
    const size = formatBytes(length * type.width);
    throw new DistributedError("tensor", `a typed array holds at most 4 GiB, not ${size}. Read it in pieces.`);
  }
  const results = new type.Array(length);
  const finish = () => {
    target?.set(results as never);
    return target ?? results;
  };
  return { results, finish };
}
