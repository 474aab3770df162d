// Checks the arguments of each operation and hands it to an engine.
import { checkCount, elementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import type { Engine } from "./engine/engine.ts";
import { ANY_LENGTH, sortedEntries, type Task } from "./engine/task.ts";
import { createOptimizer } from "./optimizer.ts";
import { BUILT_IN_OPS } from "./reductions.ts";
import type { AllreduceOptions, HorovodOperations } from "./types.ts";

function addAll(task: Task, tensors: unknown): void {
  for (const [key, tensor] of sortedEntries(tensors, "the tensors")) task.add(`${task.name}/${key}`, tensor);
}

function setOp(task: Task, options: AllreduceOptions | undefined, { settings }: Engine): void {
  if (options !== undefined) checkOptions("an allreduce", options, ["op"], "tensor");
  const op = options?.op ?? "average";
  if (!BUILT_IN_OPS.has(op) && !settings.shared.customOps.has(op)) {
    const known = [...BUILT_IN_OPS.keys(), ...settings.shared.customOps.keys()].join(", ");
    throw new DistributedError("tensor", `the op must be one of ${known}, but is ${show(op)}`);
  }
  for (const { dtype } of task.parts) {
    if (op !== "average" || elementType(dtype).float) continue;
    throw new DistributedError("tensor", `${dtype} elements have no average. Pass { op: "sum" }, or use floats.`);
  }
  task.op = op;
}

function setRoot(task: Task, root: number, { team }: Engine): void {
  if (!Number.isInteger(root) || root < 0 || root >= team.size) {
    throw new DistributedError("topology", `the root must be a rank from 0 to ${team.size - 1}, but is ${show(root)}`);
  }
  task.root = root;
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

/** `engine` is asked at each call, as it is replaced when the workers change. `made` numbers unnamed optimizers. */
export function operationsOn(engine: () => Engine, made: { optimizers: number }): HorovodOperations {
  return {
    rank: () => engine().team.pe,
    size: () => engine().team.size,
    allreduce: (name, tensor, options) =>
      engine().submit("allreduce", name, false, (task) => {
        task.add(name, tensor);
        setOp(task, options, engine());
        return tensor;
      }),
    groupedAllreduce: (name, tensors, options) =>
      engine().submit("allreduce", name, false, (task) => {
        addAll(task, tensors);
        setOp(task, options, engine());
        return tensors;
      }),
    allgather: (name, tensor) =>
      engine().submit("allgather", name, false, (task) => {
        task.add(name, tensor).length = ANY_LENGTH;
      }),
    broadcast: (name, tensor, root) =>
      engine().submit("broadcast", name, false, (task) => {
        task.add(name, tensor);
        setRoot(task, root, engine());
        return tensor;
      }),
    alltoall: (name, tensor, counts) =>
      engine().submit("alltoall", name, false, (task) => {
        task.add(name, tensor).length = ANY_LENGTH;
        task.argument = checkedCounts(counts, tensor.length, engine().team.size);
      }),
    broadcastObject: (name, value, root) =>
      engine().submit("broadcastObject", name, false, (task) => {
        setRoot(task, root, engine());
        if (root === engine().team.pe) task.argument = value;
      }),
    allgatherObject: (name, value) =>
      engine().submit("allgatherObject", name, false, (task) => {
        task.argument = value;
      }),
    broadcastParameters: (parameters, root) =>
      engine().submit("broadcast", engine().nextName("parameters"), true, (task) => {
        addAll(task, parameters);
        setRoot(task, root, engine());
      }),
    distributedOptimizer: (apply, options = {}) => {
      const { name } = checkOptions("distributedOptimizer", options, ["name"]);
      return createOptimizer(engine, name ?? `optimizer ${made.optimizers++}`, apply);
    },
    join: () => engine().join(),
  };
}
