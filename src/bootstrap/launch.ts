// What the launcher is given to start a job, by `phyllo run` or by `init`.
import { DistributedError } from "../base/errors.ts";
import type { Environment, Settings } from "../base/settings.ts";
import type { Entry } from "./identity.ts";

/** What each PE runs. */
export interface Program {
  /** All that follows `bun` on its command line. */
  readonly args: readonly string[];
  readonly entry: Entry;
  readonly env: Environment;
  readonly cwd?: string;
}

/** Runs this host's part of a job, and resolves to its exit status. The calling process must then exit. */
export type Launch = (program: Program, settings: Settings) => Promise<number>;

const TLS_SETTINGS = ["discoveryCa", "discoveryCert", "discoveryKey"] as const;

/** Any of these makes a job elastic from its start. */
export const ELASTIC_SETTINGS = ["minNp", "maxNp", "resetLimit", "discoveryServer", ...TLS_SETTINGS] as const;

export const startsElastic = (settings: Settings): boolean =>
  ELASTIC_SETTINGS.some((name) => settings[name] !== undefined);

/** For a job that has no etcd. Ignoring the files would let its user think that its traffic is encrypted. */
export function refuseTlsFiles(settings: Settings): void {
  if (TLS_SETTINGS.every((name) => settings[name] === undefined)) return;
  const advice = "Only an elastic job's traffic with etcd uses --discovery-ca, --discovery-cert and --discovery-key.";
  throw new DistributedError("configuration", `the files for etcd's TLS need a --discovery-server. ${advice}`);
}
