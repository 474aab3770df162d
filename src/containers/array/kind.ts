import type { ARRAY_KIND_NAMES } from "../../base/generated/array-kind.ts";

export type Kind = (typeof ARRAY_KIND_NAMES)[number];

/** The name that users know a kind by: "LocalLockArray". */
export function classNameOf(kind: Kind): string {
  return `${kind[0].toUpperCase()}${kind.slice(1)}Array`;
}
