import { DistributedError, type ErrorKind } from "./errors.ts";
import { show } from "./format.ts";
import { didYouMean } from "./suggest.ts";

/** Returns `options` if it is an object with no keys but `known`. `owner` names the call, for errors. */
export function checkOptions<T extends object>(
  owner: string,
  options: T,
  known: readonly (keyof T & string)[],
  kind: ErrorKind = "configuration",
): T {
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    const message = `the options of ${owner} must be an object with ${known.join(", ")}, but are ${show(options)}`;
    throw new DistributedError(kind, message);
  }
  for (const name in options) {
    if (known.includes(name)) continue;
    const hint = didYouMean(name, known) || ` It takes ${known.join(", ")}.`;
    throw new DistributedError(kind, `${owner} has no option ${show(name)}.${hint}`);
  }
  return options;
}

/** Refuses an extra argument that would else be ignored. `takes` completes the sentence "sort takes ...". */
export function checkNoMore(name: string, takes: string, more: unknown): void {
  if (more !== undefined) throw new DistributedError("tensor", `${name} takes ${takes}, but also got ${show(more)}`);
}
