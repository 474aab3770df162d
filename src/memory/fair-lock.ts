import { Queue } from "../base/queue.ts";

interface Claim {
  readonly exclusive: boolean;
  /** Resolves when the lock is granted, or the request withdrawn. */
  readonly turn: PromiseWithResolvers<void>;
  state: "waiting" | "holding" | "over";
}

/** A readers-writer lock that is granted in order of asking, so that nobody starves. */
export class FairLock {
  /** The number of readers, or -1 for a writer. */
  #holders = 0;
  readonly #waiting = new Queue<Claim>();

  claim(exclusive: boolean): Claim {
    const claim: Claim = { exclusive, turn: Promise.withResolvers(), state: "waiting" };
    this.#waiting.push(claim);
    this.#admit();
    return claim;
  }

  /** Releases the lock, or withdraws the request for it. */
  giveUp(claim: Claim): void {
    if (claim.state === "holding") this.#holders = Math.max(this.#holders - 1, 0);
    claim.state = "over";
    claim.turn.resolve();
    this.#admit();
  }

  #admit(): void {
    for (let next = this.#waiting.first; next; next = this.#waiting.first) {
      if (next.state === "waiting") {
        if (next.exclusive ? this.#holders !== 0 : this.#holders < 0) return;
        this.#holders = next.exclusive ? -1 : this.#holders + 1;
        next.state = "holding";
        next.turn.resolve();
      }
      this.#waiting.shift();
    }
  }
}
