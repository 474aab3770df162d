import type { Bootstrap } from "./bootstrap.ts";
import { failureStatus, watchExit } from "./exit.ts";

/** A process can connect to its launcher only once, so this lasts until exit and serves one world after another. */
export abstract class LaunchedBootstrap implements Bootstrap {
  abstract readonly pe: number;
  abstract readonly size: number;
  #finished = false;
  #failed = false;

  protected abstract exchange(card: Uint8Array): Promise<Uint8Array[]>;
  protected abstract meet(): Promise<unknown>;
  /** Tells the launcher that this exit is a clean one. It runs at exit, and so must not await. */
  protected abstract finalize(): void;
  /** Has the launcher end the job. `cause` completes "PE 3 ...". It must not await either. */
  protected abstract report(cause: string, exitCode: number): void;

  allgather(card: Uint8Array): Promise<Uint8Array[]> {
    this.#finished = false;
    return this.exchange(card);
  }

  async barrier(): Promise<void> {
    this.#finished = false;
    await this.meet();
  }

  async close(): Promise<void> {
    this.#finished = true;
  }

  abort(reason: string, exitCode: number): never {
    this.#finished = false;
    this.#fail(`aborted the job: ${reason}`, failureStatus(exitCode));
    process.exit(failureStatus(exitCode));
  }

  /** Call it once connected. */
  protected reportExit(): void {
    watchExit((cause, exitCode) => (this.#finished ? this.finalize() : this.#fail(cause, exitCode)));
  }

  #fail(cause: string, exitCode: number): void {
    if (this.#failed) return;
    this.#failed = true;
    this.report(cause, exitCode);
  }
}
