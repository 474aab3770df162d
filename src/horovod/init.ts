import { DistributedError } from "../base/errors.ts";
import { type InitOptions, resolveSettings } from "../base/settings.ts";
import { init as initWorld } from "../world/init.ts";
import { horovodOf } from "./api.ts";
import { resolveHorovodSettings } from "./config/settings.ts";
import { joinElasticJob } from "./elastic/index.ts";
import { Trainer } from "./trainer.ts";
import type { Horovod } from "./types.ts";

let started = false;

/**
 * Collective, and once in a process, in place of Phyllo's own `init`, whose `options` it takes. `config` is an object,
 * or the path of a JSON, TOML or YAML file of the same form, such as Horovod's own.
 */
export async function init(config?: object | string, options?: InitOptions): Promise<Horovod> {
  if (started) {
    throw new DistributedError("configuration", "Horovod is already initialized. Keep the object that init returned.");
  }
  const settings = resolveHorovodSettings(config);
  const runtimeSettings = resolveSettings(options);
  started = true;
  const trainer = new Trainer(settings);
  if (!(await joinElasticJob(trainer, runtimeSettings))) await trainer.attach(await initWorld(options));
  if (trainer.rank === 0) for (const warning of settings.warnings) console.error(warning);
  return horovodOf(trainer);
}
