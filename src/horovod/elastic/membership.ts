// A worker's passage from one generation's world to the next.

import { DistributedError } from "../../base/errors.ts";
import type { Settings } from "../../base/settings.ts";
import { alone } from "../../bootstrap/bootstrap.ts";
import { type Generation, SupervisorLink } from "../../bootstrap/elastic/link.ts";
import type { SupervisionOptions } from "../../bootstrap/elastic/protocol.ts";
import { type OpenWorld, openWorld } from "../../world/open.ts";
import type { Trainer } from "../trainer.ts";

export const isRecoverable = (error: unknown): error is DistributedError =>
  error instanceof DistributedError && error.recoverable;

export class Membership {
  readonly link = new SupervisorLink();
  /** Undefined while a late worker is setting itself up alone. */
  generation: Generation | undefined;
  readonly #trainer: Trainer;
  readonly #settings: Settings;
  #open: OpenWorld | undefined;

  constructor(trainer: Trainer, settings: Settings) {
    this.#trainer = trainer;
    this.#settings = settings;
  }

  /** Why the current generation cannot go on, if it cannot. */
  get breach(): DistributedError | undefined {
    return this.generation?.signal.reason;
  }

  /**
   * Opens this worker's first world. A late worker gets one of its own, so that the others need not wait while it
   * loads its data.
   */
  async arrive(options: SupervisionOptions): Promise<void> {
    for (let fault: string | undefined; ; ) {
      const generation = await this.link.arrive(options, fault);
      if (!generation) break;
      try {
        return await this.enter(generation);
      } catch (error) {
        if (!isRecoverable(error)) throw error;
        this.leave(error);
        fault = error.message;
      }
    }
    this.generation = undefined;
    this.#open = await openWorld(alone, { ...this.#settings, trace: undefined }, { survivable: true });
    await this.#trainer.attach(this.#open.world, { outside: true });
  }

  /** Collective over the generation. */
  async enter(generation: Generation): Promise<void> {
    this.generation = generation;
    const heartbeatTimeoutMs = Math.min(this.#settings.heartbeatTimeoutMs, generation.assignment.healthCheckMs);
    const open = await openWorld(generation, { ...this.#settings, heartbeatTimeoutMs }, { survivable: true });
    this.#open = open;
    // The runtime and the supervisor each notice some losses first. Either ends the generation.
    whenAborted(open.signal, (reason) => generation.end(reason));
    await this.guarded(() => this.#trainer.attach(open.world));
  }

  /** Runs `work`, and leaves the world as soon as the generation ends. At other times a peer may be exiting in peace. */
  async guarded<T>(work: () => Promise<T>): Promise<T> {
    using _ = this.generation && whenAborted(this.generation.signal, (reason) => this.leave(reason));
    return await work();
  }

  /** Closes the world at once. Whatever is pending rejects with `reason`. */
  leave(reason: DistributedError): void {
    const open = this.#open;
    this.#open = undefined;
    this.generation?.end(reason);
    if (!open) return;
    if (this.#trainer.session) this.#trainer.detach(reason);
    open.abandon(reason);
  }
}

function whenAborted(signal: AbortSignal, react: (reason: DistributedError) => void): Disposable {
  const listener = () => react(signal.reason);
  if (signal.aborted) listener();
  else signal.addEventListener("abort", listener, { once: true });
  return { [Symbol.dispose]: () => signal.removeEventListener("abort", listener) };
}
