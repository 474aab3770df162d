// The descriptors that a job inherits beside its standard streams, as from `3< file` or `<(zcat x.gz)`.
import { fs } from "../base/builtins.ts";

const FILE_TYPE = 0o170000;

/** Bun marks them close-on-exec like its own, so they are told apart by kind: an event loop's have no file type. */
export async function inheritedDescriptors(): Promise<number[]> {
  const open = [...new Bun.Glob("*").scanSync({ cwd: "/proc/self/fd", onlyFiles: false })].map(Number);
  const candidates = open.filter((fd) => fd > 2);
  const stats = await Promise.allSettled(candidates.map((fd) => Bun.file(fd).stat()));
  return candidates.filter((_, i) => stats[i].status === "fulfilled" && stats[i].value.mode & FILE_TYPE);
}

export function isOpen(fd: number): boolean {
  try {
    return Boolean(fs().fstatSync(fd));
  } catch {
    return false;
  }
}

let root: number | undefined;

/**
 * What the PEs other than the first get under each inherited number. It is a directory, so that reading or writing it
 * fails. Left free, the number would soon name one of Bun's own files.
 */
export function placeholder(): number {
  root ??= fs().openSync("/", "r");
  return root;
}
