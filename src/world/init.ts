import { type InitOptions, resolveSettings } from "../base/settings.ts";
import { joinJob } from "../bootstrap/join.ts";
import { openWorld } from "./open.ts";
import type { World } from "./world.ts";

/**
 * Collective. Joins the job that a launcher started, or starts one: of `pes` PEs, or of this process alone.
 * A process has one world at a time, so a second call before `shutdown` rejects.
 */
export async function init(options?: InitOptions): Promise<World> {
  const settings = resolveSettings(options);
  const bootstrap = await joinJob(settings);
  return (await openWorld(bootstrap, settings)).world;
}
