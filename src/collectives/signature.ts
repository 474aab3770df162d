// What the members of a collective must agree on. Native code shares these codes.
import { DTYPES, type ReduceOp } from "../base/dtype.ts";

export const COLLECTIVES = [
  "named",
  "barrier",
  "allreduce",
  "reduce",
  "scan",
  "broadcastInto",
  "reduceScatter",
  "broadcast",
  "allgather",
  "gather",
  "scatter",
  "alltoall",
  "pair",
] as const;

type Name = (typeof COLLECTIVES)[number];

export const CODE = Object.fromEntries(COLLECTIVES.map((name, code) => [name, code])) as Readonly<Record<Name, number>>;
export const REDUCE_OPS: readonly ReduceOp[] = ["sum", "product", "min", "max", "mean", "and", "or", "xor"];

export const TYPE_SHIFT = 8;
export const OP_SHIFT = 12;
/** The data is in the registers. */
export const SCALAR = 1 << 16;
export const EXCLUSIVE = 1 << 17;
/** The step that moves parts which were too large for the first. */
export const SECOND = 1 << 18;
/** The parts are elements, and not encoded values. */
export const FLAT = 1 << 19;
export const BIGINT = 1 << 20;
/** This member has an error. */
export const FAULT = 1 << 24;

/** How a step ended. After `announced`, the lengths of the parts are known, and a second step must move them. */
export const Outcome = { done: 0, refused: 1, announced: 2 } as const;

export function nameOf(code: number): string {
  return COLLECTIVES[code & 0xff] + (code & FLAT ? "Flat" : "");
}

/** The arguments that a signature stands for: `f32[256], op "sum", root 0`. */
export function describeArguments(code: number, root: number, length: number): string {
  if (code & FAULT) return "a bad argument";
  const name = COLLECTIVES[code & 0xff];
  const dtype = DTYPES[(code >> TYPE_SHIFT) & 0xf];
  const reduces = ["allreduce", "reduce", "scan", "reduceScatter"].includes(name);
  const data = code & SCALAR ? (code & BIGINT ? "a bigint" : "a number") : `${dtype}[${code & FLAT ? "" : length}]`;
  const parts = [
    (reduces || name === "broadcastInto" || code & FLAT) && data,
    reduces && `op "${REDUCE_OPS[(code >> OP_SHIFT) & 0xf]}"`,
    name === "scan" && (code & EXCLUSIVE ? "exclusive" : "inclusive"),
    ["reduce", "broadcastInto", "broadcast", "gather", "scatter"].includes(name) && `root ${root}`,
  ];
  return parts.filter(Boolean).join(", ");
}
