// Horovod's response cache, which lets a repeated request be negotiated by one bit.
import { type Request, sameRequest } from "./request.ts";
import type { Submission, TableEntry, TensorTable } from "./tensor-table.ts";

export interface CachedResponse {
  readonly entry: TableEntry;
  readonly request: Request;
  recentlyUsed: boolean;
}

/**
 * The requests that the ranks have agreed on. Every rank makes the same changes in the same order, so a slot's number
 * means the same request everywhere, and one bit can stand for it.
 */
export class ResponseCache {
  readonly #table: TensorTable;
  readonly #capacity: number;
  readonly #slots: CachedResponse[] = [];
  /** The next slot that eviction considers. */
  #hand = 0;

  constructor(table: TensorTable, capacity: number) {
    this.#table = table;
    this.#capacity = capacity;
  }

  get size(): number {
    return this.#slots.length;
  }

  /** Undefined unless exactly this request was agreed on before. */
  slotOf(submission: Submission): number | undefined {
    const { slot } = submission.entry;
    if (slot === undefined || submission.problem || submission.nonFinite) return undefined;
    return sameRequest(submission, this.#slots[slot].request) ? slot : undefined;
  }

  *slotsWhere(test: (cached: CachedResponse) => boolean): Generator<number> {
    for (const [slot, cached] of this.#slots.entries()) if (test(cached)) yield slot;
  }

  use(slot: number): CachedResponse {
    const cached = this.#slots[slot];
    cached.recentlyUsed = true;
    return cached;
  }

  remember(entry: TableEntry, request: Request): void {
    if (this.#capacity === 0) return;
    entry.slot ??= this.size < this.#capacity ? this.size : this.#evict();
    this.#slots[entry.slot] = { entry, request, recentlyUsed: false };
  }

  /** The clock algorithm: a request that was used since the hand last passed gets another turn. */
  #evict(): number {
    for (;;) {
      const slot = this.#hand;
      const cached = this.#slots[slot];
      this.#hand = (slot + 1) % this.size;
      if (!cached.recentlyUsed) {
        cached.entry.slot = undefined;
        this.#table.forgetIfUnused(cached.entry);
        return slot;
      }
      cached.recentlyUsed = false;
    }
  }
}
