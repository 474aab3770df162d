import { DistributedError } from "../base/errors.ts";

type EndHook = (reason: DistributedError) => void;

/** Whether a world is still open, and how it ends. */
export abstract class Lifetime {
  /** Why the world can no longer be used. */
  ended: DistributedError | undefined;
  readonly #endHooks: EndHook[] = [];

  /** `abort` ends every PE. */
  constructor(readonly abort: (reason: string, exitCode: number) => never) {}

  /** Releases the native world. It runs before the hooks. */
  protected abstract close(): void;

  assertLive(): void {
    if (this.ended) throw this.ended;
  }

  /** `hook` runs once the world has ended, to reject what is pending. Hooks run in order, unless one asks to be `first`. */
  onEnd(hook: EndHook, { first = false } = {}): void {
    if (first) this.#endHooks.unshift(hook);
    else this.#endHooks.push(hook);
  }

  /** Closes the world at once, waiting for no peer. */
  end(reason: DistributedError): void {
    if (this.ended) return;
    this.ended = reason;
    this.close();
    for (const hook of this.#endHooks.splice(0)) hook(reason);
  }

  /**
   * Handles an error that has no promise to reject. `what` says where it arose. The loss of a peer, which only a
   * survivable world reports, ends the world. Any other error ends the job.
   */
  fatal(what: string, error: unknown): void {
    // An error after the end is only a consequence of it, and the program learns the cause from its own calls.
    if (this.ended) return;
    if (error instanceof DistributedError && error.kind === "network") return void this.end(error);
    console.error(error);
    this.abort(`${what}: ${error instanceof Error ? `${error.name}: ${error.message}` : Bun.inspect(error)}`, 1);
  }
}
