// What each PE does with its own pieces.
import { DistributedError } from "../../../base/errors.ts";
import { show } from "../../../base/format.ts";
import { checkFunction } from "../checks.ts";
import type { Callback, Flow, Pieces } from "./flow.ts";

export type Combine = (a: unknown, b: unknown) => unknown;

/** The async bodies of one piece run together, so that their scalar calls travel together. */
export async function forEach(pieces: Pieces, f: Callback): Promise<void> {
  for await (const { values, indices } of pieces) {
    const running: Promise<unknown>[] = [];
    try {
      for (let at = 0; at < values.length; at++) {
        const result = f(values[at], indices[at]);
        if (result instanceof Promise) running.push(result);
      }
    } finally {
      // No body outlives the call, even if another has failed.
      if (running.length > 0) await Promise.allSettled(running);
    }
    if (running.length > 0) await Promise.all(running);
  }
}

/** `rest` holds the arguments after `f`, since an identity may be undefined. */
export function checkReduce(f: unknown, rest: unknown[]): void {
  checkFunction(f, "reduce's first argument");
  if (rest.length === 0) throw new DistributedError("tensor", "reduce needs an identity as its second argument");
}

export async function reduce(pieces: Pieces, f: Combine, identity: unknown): Promise<unknown> {
  let total = identity;
  for await (const { values } of pieces) for (let at = 0; at < values.length; at++) total = f(total, values[at]);
  return total;
}

export async function count(pieces: Pieces): Promise<number> {
  let total = 0;
  for await (const { values } of pieces) total += values.length;
  return total;
}

/** Adds numbers or bigints. A sum of nothing is undefined, as its type is not known. */
function add(total: unknown, value: unknown): unknown {
  if (typeof value !== "number" && typeof value !== "bigint") {
    throw new DistributedError("tensor", `sum adds numbers or bigints, not ${show(value)}`);
  }
  return total === undefined ? value : (total as number) + (value as number);
}

function addExactly(total: unknown, value: unknown): unknown {
  const sum = add(total, value);
  if (typeof sum !== "number" || Number.isSafeInteger(sum)) return sum;
  const text = "the sum has reached 2^53, where a number is no longer exact. Use map(BigInt) before sum.";
  throw new DistributedError("tensor", text);
}

export function adderFor({ integers }: Flow): Combine {
  return integers ? addExactly : add;
}
