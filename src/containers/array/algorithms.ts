// Sort and scan. Each is one native task (phyllo-core's `algorithms`), so only their arguments are checked here.
import type { ReduceOp } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { isBitwise } from "../../base/operations.ts";
import { checkNoMore } from "../../base/options.ts";
import { native } from "../../native/index.ts";
import { REDUCTIONS } from "./reductions.ts";
import type { View } from "./view.ts";

export function sort(view: View, comparator: unknown): Promise<void> {
  const check = () => {
    checkNoMore("sort", "no comparator, as its order is always ascending", comparator);
    return "";
  };
  return run(view, "sort", check, (team) => native.arraySort(view.core.id, view.begin, view.length, team));
}

export function scan(view: View, op: ReduceOp, options: unknown): Promise<void> {
  const { id, type } = view.core;
  const check = () => {
    checkNoMore("an array's scan", "only an operator, as it is always inclusive", options);
    if (!Object.hasOwn(REDUCTIONS, op)) {
      throw new DistributedError("tensor", `${show(op)} is not one of ${Object.keys(REDUCTIONS).join(", ")}`);
    }
    if (type.float ? isBitwise(REDUCTIONS[op]) : op === "mean") {
      throw new DistributedError("tensor", `${type.name} has no scan by "${op}"`);
    }
    return `op "${op}"`;
  };
  const start = (team: number) => native.arrayScan(id, view.begin, view.length, team, REDUCTIONS[op], op === "mean");
  return run(view, "scan", check, start);
}

function run(view: View, name: string, check: () => string, start: (team: number) => number): Promise<void> {
  return view.collective(name, check, async (steps, held) => {
    // An earlier collective may have converted or freed the array. This throws on all members alike, whereas a native
    // task that fails to start would leave the team unable to run collectives.
    const { operations } = held.live;
    await steps.native(start);
    operations.traceMappedBytes();
    await steps.barrier();
  });
}
