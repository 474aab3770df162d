/** The operations on one element, in the order of their native codes. A swap is a store that fetches. */
export const OPERATIONS = [
  "load",
  "store",
  "compareExchange",
  "add",
  "sub",
  "mul",
  "div",
  "rem",
  "min",
  "max",
  "and",
  "or",
  "xor",
  "shl",
  "shr",
] as const;

export type Operation = (typeof OPERATIONS)[number];

export const OP = Object.fromEntries(OPERATIONS.map((name, code) => [name, code])) as Readonly<
  Record<Operation, number>
>;

export function isBitwise(code: number): boolean {
  return code >= OP.and;
}
