import type { Settings } from "../../base/settings.ts";
import type { LocalPes } from "../local-pes.ts";
import type { PeProcess } from "../pe-process.ts";
import { discovery } from "./discovery.ts";
import { resolveLimits, type SupervisionOptions } from "./protocol.ts";
import { Supervisor } from "./supervisor.ts";

/**
 * Runs this host's part of an elastic job, and resolves to its exit status. This process must then exit. `started`
 * holds the PEs of a job that began as a fixed one.
 */
export function supervise(pes: LocalPes, settings: Settings, started: readonly PeProcess[] = []): Promise<number> {
  const { program } = pes;
  const flags: SupervisionOptions = {
    localWorkers: settings.pes > 1 || program.env.PHYLLO_PES ? settings.pes : undefined,
    minWorkers: settings.minNp,
    maxWorkers: settings.maxNp,
    resetLimit: settings.resetLimit,
    discoveryServer: settings.discoveryServer,
  };
  // What is wrong whatever the program's configuration may add is refused before anything starts.
  resolveLimits({ ...flags, discoveryServer: "" });
  return new Supervisor(pes, flags, settings.tagOutput, discovery(program, settings)).run(started);
}
