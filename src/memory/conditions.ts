import { type Positioned, PriorityQueue } from "../base/priority-queue.ts";
import type { Comparison } from "./region-types.ts";

export type Scalar = number | bigint;

export const COMPARISONS: ReadonlyMap<Comparison, (element: Scalar, operand: Scalar) => boolean> = new Map([
  ["==", (element: Scalar, operand: Scalar) => element === operand],
  ["!=", (element, operand) => element !== operand],
  ["<", (element, operand) => element < operand],
  ["<=", (element, operand) => element <= operand],
  [">", (element, operand) => element > operand],
  [">=", (element, operand) => element >= operand],
]);

export interface Condition extends Positioned {
  readonly test: Comparison;
  readonly operand: Scalar;
}

export function holds({ test, operand }: Condition, element: Scalar): boolean {
  return (COMPARISONS.get(test) as (element: Scalar, operand: Scalar) => boolean)(element, operand);
}

/** 1 for a lower bound, which a rising value meets; -1 for an upper bound; and 0 for a condition that is no bound. */
function direction({ test, operand }: Condition): number {
  if (test === "==" || test === "!=" || Number.isNaN(operand)) return 0;
  return test[0] === ">" ? 1 : -1;
}

/** Of two lower bounds, whether a rising value meets `a` before `b`. */
function soonerRising(a: Condition, b: Condition): boolean {
  return a.operand < b.operand || (a.operand === b.operand && a.test === ">=" && b.test === ">");
}

function soonerFalling(a: Condition, b: Condition): boolean {
  return a.operand > b.operand || (a.operand === b.operand && a.test === "<=" && b.test === "<");
}

/** The unmet conditions on one element, indexed so that a new value finds each that it meets in logarithmic time. */
export class Conditions<C extends Condition> {
  #size = 0;
  /** The first condition, kept apart because most elements have no other. */
  #lone: C | undefined;
  /** A heap for each `direction`, with the bound that is met first on top. */
  #bounds: Map<number, PriorityQueue<C>> | undefined;
  /** By operand: the tests for equality, and the bounds that no value meets. */
  #equal: Map<Scalar, Set<C>> | undefined;
  #unequal: Set<C> | undefined;

  get size(): number {
    return this.#size;
  }

  add(condition: C): void {
    if (this.#size++ === 0) this.#lone = condition;
    else this.#collectionFor(condition).add(condition);
  }

  delete(condition: C): void {
    this.#size--;
    if (condition === this.#lone) this.#lone = undefined;
    else this.#collectionFor(condition).delete(condition);
    if (this.#equal?.get(condition.operand)?.size === 0) this.#equal.delete(condition.operand);
  }

  /** Calls `settle` on each condition that the value meets. `settle` must delete that condition. */
  settleFor(value: Scalar, settle: (condition: C) => void): void {
    if (this.#lone && holds(this.#lone, value)) settle(this.#lone);
    if (this.#size === 0) return;
    for (const condition of this.#equal?.get(value) ?? []) if (holds(condition, value)) settle(condition);
    for (const condition of this.#unequal ?? []) if (holds(condition, value)) settle(condition);
    for (const queue of this.#bounds?.values() ?? [])
      while (queue.first && holds(queue.first, value)) settle(queue.first);
  }

  #collectionFor(condition: C): Set<C> | PriorityQueue<C> {
    if (condition.test === "!=") {
      this.#unequal ??= new Set();
      return this.#unequal;
    }
    const way = direction(condition);
    if (way === 0) {
      this.#equal ??= new Map();
      return this.#equal.getOrInsertComputed(condition.operand, () => new Set());
    }
    this.#bounds ??= new Map();
    return this.#bounds.getOrInsertComputed(way, () => new PriorityQueue<C>(way > 0 ? soonerRising : soonerFalling));
  }
}
