import { OP_AND, OP_NAMES } from "./generated/op.ts";

/** An operation on one element. A swap is a store that fetches. */
export type Operation = (typeof OP_NAMES)[number];

/** The operations, in the order of their native codes. */
export const OPERATIONS: readonly Operation[] = OP_NAMES;

/** The code of each operation, for a name that is known only at run time. */
export const OP = Object.fromEntries(OP_NAMES.map((name, code) => [name, code])) as Readonly<Record<Operation, number>>;

export function isBitwise(code: number): boolean {
  return code >= OP_AND;
}
