import { DistributedError } from "../base/errors.ts";

/** The error for whatever went wrong in decoding a value from world PE `source`. */
export function blame(source: number, cause: unknown): DistributedError {
  // A handle's own complaint, such as that it was freed.
  if (cause instanceof DistributedError) return cause;
  const message = `a value from PE ${source} is corrupt: ${(cause as Error).message}`;
  return new DistributedError("communication", message, { pes: [source], cause });
}
