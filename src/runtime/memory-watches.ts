/** Some of this PE's memory that calls wait on. */
export interface MemoryWatch {
  previous: MemoryWatch;
  next: MemoryWatch;
  /** Settles the calls whose conditions hold now. True if there were any. */
  check(): boolean;
  /** Asks to be woken if the memory changes from what `check` last saw. */
  watch(): void;
}

const CHECKS_A_PASS = 6;

/**
 * A PE's memory watches, as a circular list, oldest first. A pass costs the same however many there are: it checks the
 * oldest and the newest, which most often are the next to change, and a few more in turn.
 */
export class MemoryWatches {
  size = 0;
  #oldest: MemoryWatch | undefined;
  #nextInTurn: MemoryWatch | undefined;

  add(watch: MemoryWatch): void {
    this.#oldest ??= watch;
    this.#nextInTurn ??= watch;
    watch.previous = this.#oldest.previous;
    watch.next = this.#oldest;
    watch.previous.next = watch.next.previous = watch;
    this.size++;
  }

  delete(watch: MemoryWatch): void {
    watch.previous.next = watch.next;
    watch.next.previous = watch.previous;
    const successor = --this.size > 0 ? watch.next : undefined;
    if (this.#oldest === watch) this.#oldest = successor;
    if (this.#nextInTurn === watch) this.#nextInTurn = successor;
  }

  /** True if any call settled. */
  check(): boolean {
    const oldest = this.#oldest;
    if (!oldest || this.size <= 2) return this.#checkInTurn(this.size);
    let any = oldest.check() || oldest.previous.check();
    // One in turn is always checked, so that busy ones starve no other.
    let left = Math.min(this.size, CHECKS_A_PASS);
    do any = this.#checkInTurn(1) || any;
    while (!any && --left > 0);
    return any;
  }

  /** Call just before sleeping. False if there is no need to sleep. */
  watchAll(): boolean {
    if (this.#checkInTurn(this.size)) return false;
    for (let left = this.size, watch = this.#oldest; watch && left > 0; left--, watch = watch.next) watch.watch();
    return true;
  }

  #checkInTurn(count: number): boolean {
    let any = false;
    for (let left = count; this.#nextInTurn && left > 0; left--) {
      const watch = this.#nextInTurn;
      this.#nextInTurn = watch.next;
      any = watch.check() || any;
    }
    return any;
  }
}
