import type { Name, Names } from "./names.ts";
import { type Request, sameRequest, type Task } from "./task.ts";

export interface Agreement {
  readonly entry: Name;
  readonly request: Request;
  recentlyUsed: boolean;
}

/**
 * The requests that the ranks have agreed on. Every rank makes the same changes in the same order, so a slot's number
 * means the same request everywhere, and one bit can stand for it.
 */
export class AgreementCache {
  readonly #names: Names;
  readonly #capacity: number;
  readonly #slots: Agreement[] = [];
  #hand = 0;

  constructor(names: Names, capacity: number) {
    this.#names = names;
    this.#capacity = capacity;
  }

  get size(): number {
    return this.#slots.length;
  }

  /** Undefined unless exactly this request was agreed on before. */
  slotOf(task: Task): number | undefined {
    const { slot } = task.entry;
    if (slot === undefined || task.problem || task.nonFinite) return undefined;
    return sameRequest(task, this.#slots[slot].request) ? slot : undefined;
  }

  *slotsWhere(test: (agreement: Agreement) => boolean): Generator<number> {
    for (const [slot, agreement] of this.#slots.entries()) if (test(agreement)) yield slot;
  }

  use(slot: number): Agreement {
    const agreement = this.#slots[slot];
    agreement.recentlyUsed = true;
    return agreement;
  }

  remember(entry: Name, request: Request): void {
    if (this.#capacity === 0) return;
    entry.slot ??= this.size < this.#capacity ? this.size : this.#evict();
    this.#slots[entry.slot] = { entry, request, recentlyUsed: false };
  }

  /** The clock algorithm: a request that was used since the hand last passed gets another turn. */
  #evict(): number {
    for (;;) {
      const slot = this.#hand;
      const agreement = this.#slots[slot];
      this.#hand = (slot + 1) % this.size;
      if (!agreement.recentlyUsed) {
        agreement.entry.slot = undefined;
        this.#names.forgetIfUnused(agreement.entry);
        return slot;
      }
      agreement.recentlyUsed = false;
    }
  }
}
