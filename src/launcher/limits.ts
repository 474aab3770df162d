// An elastic job's worker counts and time limits, from `phyllo run`'s flags and the program's configuration.
import { DistributedError } from "../base/errors.ts";
import type { ElasticConfiguration } from "../bootstrap/protocol.ts";

export interface ElasticOptions extends ElasticConfiguration {
  /** Workers on this host. */
  localWorkers?: number;
  resetLimit?: number;
}

export type Limits = Required<Omit<ElasticOptions, "discoveryServer">> & Pick<ElasticOptions, "discoveryServer">;

/** Gives the flags precedence, fills in the defaults, and checks that the counts fit together. */
export function resolveLimits(flags: ElasticOptions, configuration: ElasticConfiguration = {}): Limits {
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  const options: ElasticOptions = { ...configuration, ...Object.fromEntries(given) };
  const { minWorkers = 1, maxWorkers = Infinity, resetLimit = Infinity, discoveryServer } = options;
  const { healthCheckMs = 30_000, timeoutMs = 300_000 } = options;
  const oneHost = discoveryServer === undefined;
  const localWorkers = options.localWorkers ?? options.initialWorkers ?? minWorkers;
  const wanted = Math.min(Math.max(options.initialWorkers ?? localWorkers, minWorkers), maxWorkers);
  const refuse = (problem: string) => new DistributedError("configuration", `an elastic job cannot ${problem}`);
  if (maxWorkers < minWorkers) throw refuse(`have at least ${minWorkers} and at most ${maxWorkers} workers`);
  if (localWorkers > maxWorkers) throw refuse(`start ${localWorkers} workers when its maximum is ${maxWorkers}`);
  if (oneHost && localWorkers < minWorkers) {
    throw refuse(
      `start ${localWorkers} workers when its minimum is ${minWorkers}, unless --discovery-server adds hosts`,
    );
  }
  const counts = { localWorkers, minWorkers, maxWorkers, initialWorkers: oneHost ? localWorkers : wanted, resetLimit };
  // The program's `timeoutMs` replaces the default, but does not lengthen a limit that the configuration has set.
  const startTimeoutMs = Math.min(options.startTimeoutMs ?? timeoutMs, options.timeoutMs ?? Infinity);
  return { ...counts, discoveryServer, healthCheckMs, timeoutMs, startTimeoutMs };
}
