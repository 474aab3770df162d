import { Queue } from "../base/queue.ts";

/** A readers-writer lock that is granted in order of asking, so that nobody starves. */
export class FairLock {
  /** The number of readers, or -1 for a writer. */
  #holders = 0;
  readonly #waiting = new Queue<{ exclusive: boolean; grant(): void }>();

  acquire(exclusive: boolean): Promise<void> {
    return new Promise((grant) => {
      this.#waiting.push({ exclusive, grant });
      this.#admit();
    });
  }

  release(): void {
    this.#holders = Math.max(this.#holders - 1, 0);
    this.#admit();
  }

  #admit(): void {
    for (let next = this.#waiting.first; next; next = this.#waiting.first) {
      if (next.exclusive ? this.#holders !== 0 : this.#holders < 0) return;
      this.#holders = next.exclusive ? -1 : this.#holders + 1;
      this.#waiting.shift();
      next.grant();
    }
  }
}
