// Signatures and members, as errors and stall reports show them.
import { DTYPES } from "../base/dtype.ts";
import { formatPes } from "../base/format.ts";
import {
  BIGINT,
  COLLECTIVE_MASK,
  COLLECTIVE_NAMES,
  EXCLUSIVE,
  FAULT,
  FIELD_MASK,
  FLAT,
  OP_SHIFT,
  SCALAR,
  TYPE_SHIFT,
} from "../base/generated/collective.ts";
import { REDUCE_OP_NAMES } from "../base/generated/reduce-op.ts";
import type { TeamContext } from "../runtime/team-context.ts";

export function nameOf(code: number): string {
  return COLLECTIVE_NAMES[code & COLLECTIVE_MASK] + (code & FLAT ? "Flat" : "");
}

/** The arguments that a signature stands for: `f32[256], op "sum", root 0`. */
export function describeArguments(code: number, root: number, length: number): string {
  if (code & FAULT) return "a bad argument";
  const name = COLLECTIVE_NAMES[code & COLLECTIVE_MASK];
  const dtype = DTYPES[(code >> TYPE_SHIFT) & FIELD_MASK];
  const reduces = ["allreduce", "reduce", "scan", "reduceScatter"].includes(name);
  const data = code & SCALAR ? (code & BIGINT ? "a bigint" : "a number") : `${dtype}[${code & FLAT ? "" : length}]`;
  const parts = [
    (reduces || name === "broadcastInto" || code & FLAT) && data,
    reduces && `op "${REDUCE_OP_NAMES[(code >> OP_SHIFT) & FIELD_MASK]}"`,
    name === "scan" && (code & EXCLUSIVE ? "exclusive" : "inclusive"),
    ["reduce", "broadcastInto", "broadcast", "gather", "scatter"].includes(name) && `root ${root}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** Errors give world PEs, and say so where the team numbers its members otherwise. */
export function listPes(team: TeamContext, worldPes: readonly number[]): string {
  return formatPes(worldPes, worldPes.every((pe) => team.teamPe(pe) === pe) ? "PE" : "world PE");
}
