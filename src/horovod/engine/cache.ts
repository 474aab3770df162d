import { type Request, sameRequest } from "./task.ts";

/**
 * The requests that the ranks have agreed on. Every rank makes the same changes in the same order, so a slot's number
 * means the same request everywhere, and one bit can stand for it.
 */
export class AgreementCache {
  readonly #capacity: number;
  readonly #slots = new Map<string, number>();
  readonly #requests: Request[] = [];
  readonly #recentlyUsed: boolean[] = [];
  #hand = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get size(): number {
    return this.#requests.length;
  }

  /** Undefined unless exactly this request was agreed on before. */
  slotOf(request: Request): number | undefined {
    const slot = this.#slots.get(request.name);
    if (slot === undefined || request.problem || request.nonFinite) return undefined;
    return sameRequest(request, this.#requests[slot]) ? slot : undefined;
  }

  *slotsWhere(test: (request: Request) => boolean): Generator<number> {
    for (const [slot, request] of this.#requests.entries()) if (test(request)) yield slot;
  }

  use(slot: number): Request {
    this.#recentlyUsed[slot] = true;
    return this.#requests[slot];
  }

  remember(request: Request): void {
    if (this.#capacity === 0) return;
    const slot = this.#slots.get(request.name) ?? (this.size < this.#capacity ? this.size : this.#evict());
    this.#slots.set(request.name, slot);
    this.#requests[slot] = request;
    this.#recentlyUsed[slot] = false;
  }

  /** The clock algorithm: a request that was used since the hand last passed gets another turn. */
  #evict(): number {
    for (;;) {
      const slot = this.#hand;
      this.#hand = (slot + 1) % this.size;
      if (!this.#recentlyUsed[slot]) {
        this.#slots.delete(this.#requests[slot].name);
        return slot;
      }
      this.#recentlyUsed[slot] = false;
    }
  }
}
