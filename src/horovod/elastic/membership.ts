// A worker's world in an elastic job: it opens one for each generation, and leaves it when that generation ends.

import { DistributedError } from "../../base/errors.ts";
import type { Settings } from "../../base/settings.ts";
import { alone, Bootstrap } from "../../bootstrap/bootstrap.ts";
import { ElasticLink, type Generation } from "../../bootstrap/elastic-link.ts";
import type { ElasticConfiguration } from "../../bootstrap/protocol.ts";
import { type OpenWorld, openWorld } from "../../world/open.ts";
import type { Trainer } from "../trainer.ts";

export const isRecoverable = (error: unknown): error is DistributedError =>
  error instanceof DistributedError && error.recoverable;

export class Membership {
  readonly link = new ElasticLink();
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
  get failure(): DistributedError | undefined {
    return this.generation?.signal.reason;
  }

  /**
   * Opens this worker's first world. A late worker gets one of its own, so that the others need not wait while it
   * loads its data.
   */
  async arrive(configuration: ElasticConfiguration): Promise<void> {
    for (let fault: string | undefined; ; ) {
      const generation = await this.link.arrive(configuration, fault);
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
    const settings = { ...this.#settings, heartbeatTimeoutMs };
    const open = await openWorld(new Bootstrap(generation), settings, { survivable: true });
    this.#open = open;
    // The runtime and the launcher each notice some losses first. Either ends the generation.
    whenAborted(open.signal, (reason) => generation.end(reason));
    await this.guarded(() => this.#trainer.attach(open.world));
  }

  /** Runs `work`, and leaves the world as soon as the generation ends. Outside it, a peer's exit may be a clean one. */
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
