import {
  type AnyElements,
  checkAttached,
  checkCount,
  checkElements,
  checkOperand,
  type DType,
  type ElementType,
  elementType,
} from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { checkNoMore } from "../../base/options.ts";
import { collective, type Steps } from "../../collectives/index.ts";
import { Window } from "../../memory/window.ts";
import { SharedObject } from "../../messages/shared-object.ts";
import { contextOf, type TeamContext } from "../../runtime/team-context.ts";
import { Storage } from "./core.ts";
import { classNameOf, type Kind } from "./kind.ts";
import { Layout } from "./layout.ts";
import { View } from "./view.ts";

/** A part may be too long for a typed array, so it is filled through views of this many elements. */
const VIEW_LENGTH = 1 << 28;
/** The elements filled between two chances for timers and handlers to run. */
const PIECE_LENGTH = 1 << 13;

/** The steps that make an array of zeros, let `prepare` write to it, and end with a barrier. */
export async function allocate(
  steps: Steps,
  { team, kind, type, layout }: { team: TeamContext; kind: Kind; type: ElementType; layout: Layout },
  prepare?: (view: View) => unknown,
): Promise<View> {
  const window = await Window.create(team, steps, layout.partLengths[team.pe] * type.width, false);
  const view = View.of(SharedObject.collective(team, new Storage(team, window, type, layout, kind)));
  try {
    if (prepare) await steps.gatherAttempts(async () => void (await prepare(view)));
    await steps.barrier();
    return view;
  } catch (error) {
    // Every member fails here, and none has given its handle to the program.
    if (!team.ended) view.object.destroy();
    throw error;
  }
}

export async function create(
  kind: Kind,
  members: unknown,
  dtype: DType,
  length: number,
  options: unknown = {},
): Promise<View> {
  const team = contextOf(members);
  let type: ElementType;
  let layout: Layout;
  let fill: unknown;
  const check = () => {
    const { distribution = "block", fill: wanted, ...others } = (options ?? {}) as Record<string, unknown>;
    if (typeof options !== "object" || Object.keys(others).length > 0) {
      throw new DistributedError("tensor", `an array's options are distribution and fill, but it got ${show(options)}`);
    }
    type = elementType(dtype);
    layout = Layout.of(distribution, checkCount(length, "an array's length"), team.size);
    fill = wanted === undefined || typeof wanted === "function" ? wanted : checkOperand(type, wanted);
    return `${type.name}[${length}], ${layout.name}`;
  };
  return collective(team, `${classNameOf(kind)}.create`, check, (steps) =>
    allocate(steps, { team, kind, type, layout }, (view) => {
      if (typeof fill === "function") return steps.callBack("an array's fill function", () => fillPart(view, fill));
      return fill !== undefined && fillPart(view, fill);
    }),
  );
}

export async function fromLocal(
  kind: Kind,
  members: unknown,
  dtype: DType,
  elements: unknown,
  options?: unknown,
): Promise<View> {
  const team = contextOf(members);
  let type: ElementType;
  let part: AnyElements;
  const check = () => {
    checkNoMore("fromLocal", "no options, as each part stays on its PE", options);
    type = elementType(dtype);
    part = checkElements(type, elements, "a part");
    return type.name;
  };
  return collective(team, `${classNameOf(kind)}.fromLocal`, check, async (steps) => {
    const layout = new Layout("uneven", 0, await steps.allgather(part.length));
    return allocate(steps, { team, kind, type, layout }, ({ core }) => {
      core.storage.window.view(type, 0, part.length).set(checkAttached(part, "a part") as never);
    });
  });
}

async function fillPart(view: View, fill: unknown): Promise<void> {
  const { type, layout, team, runtime, storage } = view.core;
  const { length } = view.part();
  for (let first = 0; first < length; first += VIEW_LENGTH) {
    const memory = storage.window.view(type, first, Math.min(VIEW_LENGTH, length - first));
    for (let begin = 0; begin < memory.length; begin += PIECE_LENGTH) {
      const end = Math.min(begin + PIECE_LENGTH, memory.length);
      if (typeof fill !== "function") memory.fill(fill as never, begin, end);
      else
        for (let at = begin; at < end; at++) memory[at] = checkOperand(type, fill(layout.index(team.pe, first + at)));
      await runtime.yieldIfDue(undefined);
    }
  }
}
