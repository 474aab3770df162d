import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { defineInternal } from "../../messages/message-layer.ts";
import type { RemoteHandler } from "../../messages/remote-handler.ts";
import { asCallback } from "../../runtime/callback.ts";
import { contextOf, type TeamContext } from "../../runtime/team-context.ts";
import type { TeamLike } from "../../runtime/team-like.ts";
import { checkFunction } from "./checks.ts";
import type { ReadableArray } from "./types.ts";
import type { View } from "./view.ts";

type Combine = (a: unknown, b: unknown) => unknown;

interface Reduction {
  readonly remote: RemoteHandler;
  readonly combine: Combine;
  readonly identity: unknown;
}

const reductionsOf = new WeakMap<TeamContext, Map<string, Reduction>>();

/**
 * Gives a name to a function that `array.reduce(name)` folds the elements with. It must be associative and commutative.
 * `identity` is the result for an empty array. Not collective, but every PE that owns elements must register it.
 */
export function registerReduction<T extends number | bigint = number>(
  team: TeamLike,
  name: string,
  combine: (a: T, b: T) => T,
  identity?: T,
): void {
  const context = contextOf(team);
  context.assertLive();
  const reductions = reductionsOf.get(context) ?? new Map<string, Reduction>();
  reductionsOf.set(context, reductions);
  checkFunction(combine, "a reduction");
  if (typeof name !== "string" || reductions.has(name)) {
    const problem = typeof name === "string" ? "is registered already" : "needs a string for its name";
    throw new DistributedError("configuration", `the reduction ${show(name)} ${problem}`);
  }
  const step = (a: T | undefined, b: T | undefined) => (a === undefined ? b : combine(a, b as T));
  const title = `the reduction ${JSON.stringify(name)}`;
  const handler = (array: unknown) =>
    asCallback(title, () => (array as ReadableArray<"f64">).localIter().reduce(step as never, undefined as never));
  context.runtime.handlersDefined++;
  reductions.set(name, { remote: defineInternal(context, title, handler), combine: combine as Combine, identity });
}

/** `array` is a handle to `view`, which travels to the owners. */
export async function reduceByName(view: View, array: object, name: string): Promise<unknown> {
  const core = view.live;
  const { team } = core;
  const reductions = reductionsOf.get(team);
  const reduction = reductions?.get(name);
  if (!reduction) {
    const known = reductions
      ? `It has ${[...reductions.keys()].map(show).join(", ")}.`
      : "Call registerReduction first.";
    throw new DistributedError("configuration", `team "${team.name}" has no reduction ${show(name)}. ${known}`);
  }
  if (view.length === 0) {
    if (reduction.identity !== undefined) return team.runtime.yieldIfDue(reduction.identity);
    throw new DistributedError("tensor", `the reduction ${show(name)} has no identity to give for an empty array`);
  }
  const earlier = core.flush();
  if (earlier) await earlier;
  const owners = [...team.worldPes.keys()].filter((pe) => view.part(pe).length > 0);
  const totals = await Promise.all(owners.map((pe) => reduction.remote.call(pe, [array])));
  return totals.reduce((a, b) => reduction.combine(a, b));
}
