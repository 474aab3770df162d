import { checkCount, type DType, elementType } from "../base/dtype.ts";
import { checkNoMore } from "../base/options.ts";
import { registerHandleType } from "../codec/index.ts";
import { collective } from "../collectives/index.ts";
import type { Team } from "../collectives/team.ts";
import { lend } from "../messages/handle.ts";
import { HANDLE_TYPES, SharedObject } from "../messages/shared-object.ts";
import { contextOf } from "../runtime/team-context.ts";
import { finishCreate } from "./allocation.ts";
import { DirectRegionHandle } from "./direct-region.ts";
import { RegionMemory } from "./region-memory.ts";
import type * as types from "./region-types.ts";
import { Window } from "./window.ts";

export type Region<D extends DType> = types.Region<D>;

/** Makes regions. */
export const Region = {
  /** Collective, with a barrier. `length` zeros on every PE of the team. If any PE lacks the memory, all reject. */
  async create<D extends DType>(team: Team, dtype: D, length: number, ...none: never[]): Promise<Region<D>> {
    const context = contextOf(team);
    const check = () => {
      checkNoMore("Region.create", "no options, as a region starts as zeros", none[0]);
      return `${elementType(dtype).name}[${checkCount(length, "a region's length")}]`;
    };
    return collective(context, "Region.create", check, async (steps) => {
      const type = elementType<DType>(dtype);
      const window = await Window.create(context, steps, length * type.width, true);
      const memory = new RegionMemory(context, window, type, length, context.worldPes);
      const region = new DirectRegionHandle(SharedObject.collective(context, memory));
      return (await finishCreate(steps, region)) as unknown as Region<D>;
    });
  },
  /** Lets `instanceof` recognise a region. */
  [Symbol.hasInstance]: (value: unknown): value is Region<DType> => value instanceof DirectRegionHandle,
};

registerHandleType(HANDLE_TYPES.region, (fields, arrival) => {
  const object = SharedObject.receive<RegionMemory>(fields, arrival);
  return lend(object, new DirectRegionHandle(object), arrival);
});
