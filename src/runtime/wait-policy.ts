// The wait policy of JavaScript: spin, then let the event loop turn between polls, then sleep.

/** How often to poll for the reply to a small message before calling native code: about two microseconds. */
export const REPLY_POLLS = 1024;
/** How often to poll for the other members at a shared-memory barrier: several microseconds. */
export const BARRIER_POLLS = 4096;
/** With nothing to do, I/O and timers get a turn this often. */
const YIELD_AFTER_MS = 0.025;
/** Sleep is put off for this long, as waking costs some 100 µs. */
const SLEEP_AFTER_MS = 0.5;
const OVERSUBSCRIBED_SLEEP_AFTER_MS = 0.1;

/** An object and not a function, so that a wait allocates no closure. */
export interface Condition {
  isReady(): boolean;
}

export class WaitPolicy {
  /** With `oversubscribed`, the PE that is waited for may need this core. */
  constructor(readonly oversubscribed: boolean) {}

  /** True if the condition came to hold within so many polls. */
  spinUntil(condition: Condition, polls: number): boolean {
    for (let left = this.oversubscribed ? 1 : polls; left > 0; left--) if (condition.isReady()) return true;
    return false;
  }

  shouldYield(idleMs: number): boolean {
    return idleMs > YIELD_AFTER_MS;
  }

  shouldSleep(idleMs: number): boolean {
    return idleMs > (this.oversubscribed ? OVERSUBSCRIBED_SLEEP_AFTER_MS : SLEEP_AFTER_MS);
  }
}
