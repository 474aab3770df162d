// A worker that leaves a step coordinator's loop waits for the others' next vote. If it left in mid-step they may be
// waiting for it somewhere else, and whoever makes them wait there has to let them go.

const REMINDER_MS = 100;

class Departures {
  /** Called again and again for as long as this worker waits. */
  readonly listeners = new Set<() => void>();
  #count = 0;

  get underWay(): boolean {
    return this.#count > 0;
  }

  async during<T>(wait: () => Promise<T>): Promise<T> {
    this.#count++;
    const timer = setInterval(() => {
      for (const listener of this.listeners) listener();
    }, REMINDER_MS);
    try {
      return await wait();
    } finally {
      clearInterval(timer);
      this.#count--;
    }
  }
}

export const departures = new Departures();
