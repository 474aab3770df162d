import type { Caller } from "./calls.ts";
import type { Mail } from "./mail.ts";
import { ANY, MARK_SETTLED, MARK_STARTED } from "./wire.ts";

/** Roughly what the promises of a wait for one PE take. */
const WAIT_BYTES = 1536;

interface Bounds {
  /** For stall reports. */
  readonly label: string;
  readonly until: "started" | "settled";
  readonly team?: number;
  readonly group?: number;
}

/** Some of this PE's messages, which it waits for by a marker to each target: a flush, `waitAll` or a task group. */
export class Scope {
  readonly #mail: Mail;
  readonly #caller: Caller;
  readonly #head: number;
  readonly #filter: readonly number[];
  /** World PEs that no marker has followed a message to, with the stamp of the latest message to each. */
  readonly #targets = new Map<number, number>();
  #pending: Promise<void> | undefined;

  constructor(mail: Mail, { label, until, team = ANY, group = ANY }: Bounds) {
    this.#mail = mail;
    this.#caller = { teamMail: undefined, name: label, label, isFlush: until === "started" };
    this.#head = until === "settled" ? MARK_SETTLED : MARK_STARTED;
    this.#filter = [team, group];
  }

  note(worldPe: number): void {
    this.#targets.set(worldPe, this.#mail.stamp);
  }

  get hasTargets(): boolean {
    return this.#targets.size > 0;
  }

  /** For messages that are known to have finished. False if it had none. */
  forgetBefore(stamp: number): boolean {
    if (this.#targets.size === 0) return false;
    for (const [worldPe, latest] of this.#targets) if (latest < stamp) this.#targets.delete(worldPe);
    return true;
  }

  /** Settles when the messages noted so far have started or settled; undefined if they have. */
  wait(): Promise<void> | undefined {
    const mail = this.#mail;
    if (this.#targets.size === 0) return this.#pending;
    const answers = Array.from(this.#targets.keys(), (worldPe) => this.#ask(worldPe));
    this.#targets.clear();
    mail.restamp();
    // An earlier wait that is still pending has taken its targets off the list.
    const pending = Promise.allSettled([this.#pending, ...answers]).then((outcomes) => {
      if (this.#pending === pending) this.#pending = undefined;
      for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    });
    this.#pending = pending;
    return pending;
  }

  #ask(worldPe: number): Promise<unknown> {
    this.#mail.outboxes.chargedBytes += WAIT_BYTES;
    const call = this.#mail.calls.open(this.#caller, worldPe);
    this.#mail.outboxes.to(worldPe).putNumbers(this.#head, call.id, this.#filter);
    return call.promise.catch((error) => {
      // After a time-out the messages are still on their way, and the next wait must ask again.
      this.note(worldPe);
      throw error;
    });
  }
}
