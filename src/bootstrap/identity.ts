// What tells one job from another where ranks meet with no launcher to introduce them: at MASTER_PORT, or in etcd.

import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { Settings } from "../base/settings.ts";
import { type Checked, isText, optional, shape } from "./wire.ts";

/** A program as its user named it. */
export interface Entry {
  /** As `Bun.main` gives it. */
  readonly file: string;
  /** The program's own arguments, without Bun's flags. */
  readonly args: readonly string[];
}

export const isJobIdentity = shape({
  id: optional(isText),
  program: optional(isText),
  args: optional(isText),
  /** Such as "SLURM_JOB_ID=81". */
  scheduler: optional(isText),
});

/** It has either `id`, or `program` and `args`. Those two are digests, as arguments may hold a password. */
export type JobIdentity = Checked<typeof isJobIdentity>;

/** Slurm, PBS, LSF, Flux and torchrun set these alike in all the processes of one job. */
const SCHEDULER_VARIABLES = [
  "SLURM_JOB_ID",
  "PBS_JOBID",
  "LSB_JOBID",
  "LSB_JOBINDEX",
  "FLUX_JOB_ID",
  "TORCHELASTIC_RUN_ID",
];

/** Copied at load, as a program may consume `process.argv` while it parses it. */
export const OWN_ENTRY: Entry = { file: Bun.main, args: process.argv.slice(Bun.main.endsWith("/[eval]") ? 1 : 2) };

const digest = (data: string | Uint8Array): string => Bun.CryptoHasher.hash("sha256", data, "hex").slice(0, 32);

function contentsOf(file: string): string | Uint8Array {
  // The text of `bun -e` or `bun -`.
  if (/\/\[(eval|stdin)\]$/.test(file)) return (process as { _eval?: string })._eval ?? "";
  try {
    return fs().readFileSync(file);
  } catch (cause) {
    const message = `cannot read ${file}, whose contents identify the job. Set PHYLLO_JOB_ID to name the job instead.`;
    throw new DistributedError("configuration", message, { cause });
  }
}

/** Kept, as the file may be edited before the job forms its next group. */
const digests = new Map<string, string>();

/** An elastic job grows by hosts from other jobs of the scheduler, so its identity leaves the scheduler out. */
export function jobIdentity(
  { jobId }: Pick<Settings, "jobId">,
  kind: "fixed" | "elastic",
  { file, args }: Entry = OWN_ENTRY,
): JobIdentity {
  if (jobId !== undefined) return { id: jobId };
  const variables = kind === "elastic" ? [] : SCHEDULER_VARIABLES.filter((name) => process.env[name]);
  return {
    program: digests.getOrInsertComputed(file, () => digest(contentsOf(file))),
    args: digest(JSON.stringify(args)),
    scheduler: variables.map((name) => `${name}=${process.env[name]}`).join(" ") || undefined,
  };
}

/** Undefined if both are one job's. Otherwise it completes "A and B belong to different jobs: ...", and ends with advice. */
export function identityDifference(a: JobIdentity, b: JobIdentity): string | undefined {
  const both = (key: keyof JobIdentity): string => [a[key], b[key]].map((it) => (it ? show(it) : "none")).join(" and ");
  const differences =
    a.id !== b.id
      ? [`their job ids differ (${both("id")})`]
      : [
          a.program !== b.program && "the contents of their entry files differ",
          a.args !== b.args && "their arguments differ",
          a.scheduler !== b.scheduler && `their scheduler's jobs differ (${both("scheduler")})`,
        ].filter(Boolean);
  if (differences.length === 0) return undefined;
  return `${differences.join(", and ")}. If they are one job, give all its processes the same PHYLLO_JOB_ID or --job-id.`;
}
