import { fs } from "../base/builtins.ts";

/** A PE's place in its job. */
export interface Place {
  readonly pe: number;
  readonly size: number;
}

/**
 * Phyllo's launcher gives a PE its place in the process's name. Unlike a variable, no child of the PE inherits that,
 * so none takes itself for a member of the job.
 */
export const peTitle = (pe: number, size: number): string => `phyllo-pe-${pe}-of-${size}`;

/** This process's place, if Phyllo's launcher started it. */
export function ownPlace(): Place | undefined {
  const match = /^phyllo-pe-(\d+)-of-(\d+)$/.exec(process.argv0);
  return match ? { pe: Number(match[1]), size: Number(match[2]) } : undefined;
}

/**
 * Whether another launcher's `variable` was meant for an ancestor that has loaded Phyllo. Removing a variable from
 * `process.env` is not enough to hide it, as `Bun.spawn` hands on the environment that the process began with.
 */
export function meantForAncestor(variable: string): boolean {
  const entry = `${variable}=${process.env[variable]}`;
  try {
    for (let pid = process.ppid; pid > 1; ) {
      const read = (file: string): string => fs().readFileSync(`/proc/${pid}/${file}`, "utf8");
      if (!read("environ").split("\0").includes(entry)) return false;
      if (/\/phyllo\.linux-.*\.node/.test(read("maps"))) return true;
      pid = Number(/^PPid:\s*(\d+)/m.exec(read("status"))?.[1]);
    }
  } catch {
    // Another user's process, such as Slurm's daemon, cannot be read and is no PE.
  }
  return false;
}
