import type { Settings } from "../../base/settings.ts";
import { SETTINGS, variableOf } from "../../base/settings-table.ts";
import type { Program } from "../pe-process.ts";
import { discovery } from "./discovery.ts";
import { ELASTIC_SETTINGS, resolveLimits, type SupervisionOptions } from "./protocol.ts";
import { Supervisor } from "./supervisor.ts";

/** Runs `program` as this host's part of an elastic job, and resolves to its exit status. This process must then exit. */
export function supervise(program: Program, settings: Settings): Promise<number> {
  const flags: SupervisionOptions = {
    localWorkers: settings.pes > 1 || program.env.PHYLLO_PES ? settings.pes : undefined,
    minWorkers: settings.minNp,
    maxWorkers: settings.maxNp,
    resetLimit: settings.resetLimit,
    discoveryServer: settings.discoveryServer,
  };
  // What is wrong whatever the program's configuration may add is refused before anything starts.
  resolveLimits({ ...flags, discoveryServer: "" });
  const openRegistry = discovery(program, settings);
  const hidden = Object.fromEntries(ELASTIC_SETTINGS.map((name) => [variableOf(SETTINGS[name]), undefined]));
  const env = { ...program.env, ...hidden };
  return new Supervisor({ ...program, env }, flags, settings.tagOutput, openRegistry).run();
}
