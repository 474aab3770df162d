// Remote completion of sends, which have no replies. A marker follows them to each target in the same ordered stream,
// and is answered when they have started or settled there. A wait costs one round trip to each PE that was sent to.
import type { Caller, Calls } from "./calls.ts";
import type { Outboxes } from "./outboxes.ts";
import { type MARK_SETTLED, MARK_STARTED } from "./wire.ts";

/** Roughly the memory that the promises of a wait for one PE take. */
const WAIT_BYTES = 1536;

/** The messages of this PE that one kind of wait covers: a team's `flush`, `waitAll` or a task group. */
export class CompletionScope {
  readonly #caller: Caller;
  /** The world PEs with messages that no marker has followed yet, each with the generation of its latest message. */
  readonly #targets = new Map<number, number>();
  #pending: Promise<void> | undefined;

  /** `label` is for stall reports. `scope` is a team for MARK_STARTED, and a task group for MARK_SETTLED. */
  constructor(
    private readonly sender: { readonly outboxes: Outboxes; readonly calls: Calls },
    label: string,
    private readonly marker: typeof MARK_STARTED | typeof MARK_SETTLED,
    private readonly scope: number,
  ) {
    this.#caller = { ledger: undefined, name: label, label, isFlush: marker === MARK_STARTED };
  }

  addTarget(worldPe: number): void {
    this.#targets.set(worldPe, this.sender.outboxes.generation);
  }

  get hasTargets(): boolean {
    return this.#targets.size > 0;
  }

  /** Forgets the messages of earlier generations, which the caller knows to have finished. */
  forgetBefore(generation: number): void {
    for (const [worldPe, latest] of this.#targets) if (latest < generation) this.#targets.delete(worldPe);
  }

  /** Settles when the messages so far have started or settled; undefined if they have. */
  wait(): Promise<void> | undefined {
    if (this.#targets.size === 0) return this.#pending;
    const answers = Array.from(this.#targets.keys(), (worldPe) => this.#sendMarker(worldPe));
    this.#targets.clear();
    this.sender.outboxes.nextGeneration();
    // An earlier wait that is still pending has taken its targets off the list, so this one includes it.
    const pending = Promise.allSettled([this.#pending, ...answers]).then((outcomes) => {
      if (this.#pending === pending) this.#pending = undefined;
      for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    });
    this.#pending = pending;
    return pending;
  }

  #sendMarker(worldPe: number): Promise<unknown> {
    this.sender.outboxes.chargedBytes += WAIT_BYTES;
    const call = this.sender.calls.open(this.#caller, worldPe);
    this.sender.outboxes.to(worldPe).putNumbers(this.marker, call.id, [this.scope]);
    return call.promise.catch((error) => {
      // After a time-out the messages are still on their way, and the next wait must ask again.
      this.addTarget(worldPe);
      throw error;
    });
  }
}
