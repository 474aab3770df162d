// Checks the arguments of each operation and hands it to an engine.
import { type AnyElements, checkCount } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import type { Engine, OperationSpec } from "./engine/engine.ts";
import { ANY_LENGTH, type Kind } from "./engine/request.ts";
import { type Submission, sortedEntries } from "./engine/tensor-table.ts";
import { createOptimizer } from "./optimizer.ts";
import { BUILT_IN_OPS } from "./reductions.ts";
import type { AllreduceOptions, HorovodOperations } from "./types.ts";

function addAll(submission: Submission, tensors: Iterable<[string, unknown]>): void {
  for (const [key, tensor] of tensors) submission.add(`${submission.name}/${key}`, tensor);
}

/** Tied weights are one array under several keys, which must be reduced in place only once. */
function distinct(tensors: [string, unknown][]): [string, unknown][] {
  const seen = new Set<unknown>();
  return tensors.filter(([, tensor]) => !seen.has(tensor) && seen.add(tensor));
}

/** Elements that two tensors share would be reduced twice if the tensors fell into different batches. */
function refuseOverlaps({ tensors }: Submission): void {
  for (const views of Map.groupBy(tensors, ({ data }) => data.buffer).values()) {
    const sorted = views.filter(({ length }) => length > 0).sort((a, b) => a.data.byteOffset - b.data.byteOffset);
    for (const [index, { name, data }] of sorted.slice(1).entries()) {
      const before = sorted[index];
      if (data.byteOffset >= before.data.byteOffset + before.data.byteLength) continue;
      throw new DistributedError("tensor", `${show(before.name)} and ${show(name)} overlap. Pass only one of them.`);
    }
  }
}

function setOp(submission: Submission, options: AllreduceOptions | undefined, { settings }: Engine): void {
  if (options !== undefined) checkOptions("an allreduce", options, ["op"], "tensor");
  const op = options?.op ?? "average";
  if (op !== "average" && !BUILT_IN_OPS.has(op) && !settings.shared.customOps.has(op)) {
    const known = [...BUILT_IN_OPS.keys(), ...settings.shared.customOps.keys()].join(", ");
    throw new DistributedError("tensor", `the op must be one of ${known}, but is ${show(op)}`);
  }
  for (const { dtype, type } of submission.tensors) {
    if (op !== "average" || type.float) continue;
    throw new DistributedError("tensor", `${dtype} elements have no average. Pass { op: "sum" }, or use floats.`);
  }
  submission.op = op;
}

function setRoot(submission: Submission, root: number, { team }: Engine): void {
  if (!Number.isInteger(root) || root < 0 || root >= team.size) {
    throw new DistributedError("topology", `the root must be a rank from 0 to ${team.size - 1}, but is ${show(root)}`);
  }
  submission.root = root;
}

function checkedCounts(counts: readonly number[] | undefined, length: number, size: number): number[] {
  if (counts === undefined) {
    if (length % size === 0) return new Array(size).fill(length / size);
    throw new DistributedError("tensor", `${length} elements do not divide among ${size} ranks. Pass counts.`);
  }
  const list = Array.from(counts ?? [], (count) => checkCount(count, "a count"));
  if (list.length === size && list.reduce((sum, count) => sum + count, 0) === length) return list;
  throw new DistributedError(
    "tensor",
    `the counts must be ${size} numbers that add up to ${length}, but are ${show(counts)}`,
  );
}

function operation<A, B = undefined>(
  kind: Kind,
  prepare: OperationSpec<A, B>["prepare"],
  urgent = false,
): OperationSpec<A, B> {
  return { kind, urgent, prepare };
}

const ALLREDUCE = operation("allreduce", (submission, tensor, options: AllreduceOptions | undefined, engine) => {
  submission.add(submission.name, tensor);
  setOp(submission, options, engine);
  return tensor;
});

const GROUPED_ALLREDUCE = operation(
  "allreduce",
  (submission, tensors, options: AllreduceOptions | undefined, engine) => {
    addAll(submission, distinct(sortedEntries(tensors, "the tensors")));
    refuseOverlaps(submission);
    setOp(submission, options, engine);
    return tensors;
  },
);

const ALLGATHER = operation("allgather", (submission, tensor) => {
  submission.add(submission.name, tensor).length = ANY_LENGTH;
});

const BROADCAST = operation("broadcast", (submission, tensor, root: number, engine) => {
  submission.add(submission.name, tensor);
  setRoot(submission, root, engine);
  return tensor;
});

const ALLTOALL = operation(
  "alltoall",
  (submission, tensor: AnyElements, counts: readonly number[] | undefined, { team }) => {
    submission.add(submission.name, tensor).length = ANY_LENGTH;
    submission.argument = checkedCounts(counts, tensor.length, team.size);
  },
);

const BROADCAST_OBJECT = operation("broadcastObject", (submission, value, root: number, engine) => {
  setRoot(submission, root, engine);
  if (root === engine.team.pe) submission.argument = value;
});

const ALLGATHER_OBJECT = operation("allgatherObject", (submission, value) => {
  submission.argument = value;
});

const BROADCAST_PARAMETERS = operation(
  "broadcast",
  (submission, parameters, root: number, engine) => {
    addAll(submission, sortedEntries(parameters, "the tensors"));
    setRoot(submission, root, engine);
  },
  true,
);

/** `engine` is asked at each call, as it is replaced when the workers change. `made` numbers unnamed optimizers. */
export function operationsOn(engine: () => Engine, made: { optimizers: number }): HorovodOperations {
  return {
    rank: () => engine().team.pe,
    size: () => engine().team.size,
    allreduce: (name, tensor, options) => engine().submit(ALLREDUCE, name, tensor, options),
    groupedAllreduce: (name, tensors, options) => engine().submit(GROUPED_ALLREDUCE, name, tensors, options),
    allgather: (name, tensor) => engine().submit(ALLGATHER, name, tensor, undefined),
    broadcast: (name, tensor, root) => engine().submit(BROADCAST, name, tensor, root),
    alltoall: (name, tensor, counts) => engine().submit(ALLTOALL, name, tensor, counts),
    broadcastObject: (name, value, root) => engine().submit(BROADCAST_OBJECT, name, value, root),
    allgatherObject: (name, value) => engine().submit(ALLGATHER_OBJECT, name, value, undefined),
    broadcastParameters: (parameters, root) =>
      engine().submit(BROADCAST_PARAMETERS, engine().nextName("parameters"), parameters, root),
    distributedOptimizer: (apply, options = {}) => {
      const { name } = checkOptions("distributedOptimizer", options, ["name"]);
      return createOptimizer(engine, name ?? `optimizer ${made.optimizers++}`, name !== undefined, apply);
    },
    join: () => engine().join(),
  };
}
