/** An item keeps its own position, so that it can be removed without a search. */
export interface Positioned {
  position: number;
}

/** A binary heap. Adding and removing take logarithmic time. */
export class PriorityQueue<T extends Positioned> {
  readonly #items: T[] = [];
  readonly #precedes: (a: T, b: T) => boolean;

  constructor(precedes: (a: T, b: T) => boolean) {
    this.#precedes = precedes;
  }

  get first(): T | undefined {
    return this.#items[0];
  }

  add(item: T): void {
    this.#settle(item, this.#items.push(item) - 1);
  }

  /** The item must be in the queue. */
  delete(item: T): void {
    const last = this.#items.pop() as T;
    if (last !== item) this.#settle(last, item.position);
  }

  /** Puts an item at a vacant position, or as far up or down from there as its priority takes it. */
  #settle(item: T, vacant: number): void {
    const items = this.#items;
    for (
      let parent = (vacant - 1) >> 1;
      vacant > 0 && this.#precedes(item, items[parent]);
      parent = (parent - 1) >> 1
    ) {
      this.#place(items[parent], vacant);
      vacant = parent;
    }
    for (let child = 2 * vacant + 1; child < items.length; child = 2 * child + 1) {
      if (child + 1 < items.length && this.#precedes(items[child + 1], items[child])) child++;
      if (!this.#precedes(items[child], item)) break;
      this.#place(items[child], vacant);
      vacant = child;
    }
    this.#place(item, vacant);
  }

  #place(item: T, position: number): void {
    this.#items[position] = item;
    item.position = position;
  }
}
