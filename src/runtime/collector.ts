// Heap memory that the garbage collector gives back. JavaScriptCore sees only the small objects that stand for it, and so
// would collect too seldom: this prompts a collection as the heap grows.
import type { Settings } from "../base/settings.ts";

/** A collection takes a few milliseconds at least, which is less than it takes to allocate this much. */
const LEAST_GROWTH = 32 << 20;
const PAGE_BYTES = 4096;

/** A JavaScript object that keeps heap memory alive. */
export interface Root<T extends object = object> {
  readonly target: WeakRef<T>;
  readonly bytes: number;
  /** How many collections had been prompted when it was made. */
  readonly generation: number;
  readonly onGarbage: () => void;
}

export class Collector {
  readonly #roots = new Set<Root>();
  readonly #registry = new FinalizationRegistry<Root>((root) => this.#paused || this.#found(root));
  /** A static heap may be too small for LEAST_GROWTH, so its collections come sooner. */
  readonly #mostGrowth: number;
  #paused = false;
  #generation = 0;
  /** The bytes of the roots made since the last collection, and how many call for the next. */
  #growth = 0;
  #limit: number;

  constructor({ heapMode, heapSize = 0 }: Settings) {
    this.#mostGrowth = heapMode === "static" ? heapSize / 4 : Infinity;
    this.#limit = Math.min(LEAST_GROWTH, this.#mostGrowth);
  }

  /** Calls `onGarbage` once nothing reaches `target`, unless `forget` comes first. It must not hold `target` itself. */
  watch<T extends object>(target: T, bytes: number, onGarbage: () => void): Root<T> {
    const root = { target: new WeakRef(target), bytes: bytes + PAGE_BYTES, generation: this.#generation, onGarbage };
    this.#roots.add(root);
    this.#registry.register(target, root, root);
    this.#growth += root.bytes;
    return root;
  }

  forget(root: Root): void {
    if (!this.#roots.delete(root)) return;
    this.#registry.unregister(root);
    if (root.generation === this.#generation) this.#growth -= root.bytes;
  }

  /** From here on, garbage is reported only by `collect`, and never at a moment that JavaScriptCore chooses. */
  pause(): void {
    this.#paused = true;
  }

  /** Counts garbage on JavaScript's own heap, which should be collected sooner than JavaScriptCore would. */
  noteGarbage(bytes: number): void {
    this.#growth += bytes;
    this.collectIfDue();
  }

  /** Call before taking on more memory. */
  collectIfDue(): void {
    if (this.#growth >= this.#limit) this.collect();
  }

  collect(): void {
    const scriptBytes = Number(Bun.gc(true));
    let liveBytes = 0;
    // The registry would report only in a later turn, which a loop that never awaits does not reach.
    for (const root of this.#roots) {
      if (root.target.deref()) liveBytes += root.bytes;
      else this.#found(root);
    }
    this.#generation++;
    this.#growth = 0;
    // In proportion to what is live, so that the collections' total cost stays linear in what is allocated.
    // Not all of `scriptBytes` counts, as it still includes what the objects that were just found held.
    this.#limit = Math.min(Math.max(LEAST_GROWTH, liveBytes / 2, scriptBytes / 2), this.#mostGrowth);
  }

  #found(root: Root): void {
    if (!this.#roots.has(root)) return;
    this.forget(root);
    root.onGarbage();
  }
}
