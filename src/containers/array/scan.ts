import type { ReduceOp } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { isBitwise } from "../../base/operations.ts";
import { checkNoMore } from "../../base/options.ts";
import { native } from "../../native/index.ts";
import { toElements } from "./columns.ts";
import { evenStart } from "./layout.ts";
import { REDUCTIONS } from "./reductions.ts";
import type { View } from "./view.ts";

/** Each PE totals one range of indices, and then scans it, starting from the totals of the ranges before. */
export function scan(view: View, op: ReduceOp, options: unknown): Promise<void> {
  const { id, type, team, runtime, operations } = view.core;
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
  return view.collective("scan", check, async (steps) => {
    const [begin, length] = share(view);
    const pass = (earlier?: ArrayBufferView) => {
      const meanAfter = earlier && op === "mean" ? begin : undefined;
      const start = () => native.arrayScan(id, view.begin + begin, length, REDUCTIONS[op], meanAfter, earlier);
      return operations.run({ name: "scan", buffers: [earlier], start, finish: () => runtime.registers.get(0, type) });
    };
    const isLast = begin + length === view.length;
    const totals = await steps.gatherAttempts(() => (length === 0 || isLast ? undefined : pass()));
    const earlier = totals.slice(0, team.pe).filter((total) => total !== undefined);
    await steps.gatherAttempts(() => pass(toElements(type, earlier)));
    await steps.barrier();
  });
}

/** This PE's range: its own elements if those lie side by side, and else an even share. */
function share(view: View): [begin: number, length: number] {
  const { layout, team } = view.core;
  if (layout.blockSize === 0) {
    const { offset, length } = view.part();
    return [length === 0 ? 0 : layout.index(team.pe, offset) - view.begin, length];
  }
  const begin = evenStart(view.length, team.size, team.pe);
  return [begin, evenStart(view.length, team.size, team.pe + 1) - begin];
}
