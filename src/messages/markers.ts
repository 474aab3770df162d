// The receiving end of a completion scope. It counts each sender's unfinished messages, and answers a marker when those
// that came before it have started or settled. A message and a marker each take constant time.
import { type Cohort, Outstanding } from "../base/outstanding.ts";
import type { Binding } from "./local-handler.ts";
import type { Sender } from "./sender.ts";
import { ANY_GROUP, NO_GROUP, REPLY_NUMBER } from "./wire.ts";

/** Messages that later markers wait for, until `release` has been called once more than `retain`. */
export class Pending {
  #holds = 1;
  readonly #cohorts: Cohort[];

  constructor(
    private readonly counts: Map<number, Outstanding>,
    private readonly keys: readonly number[],
  ) {
    this.#cohorts = keys.map((key) => counts.getOrInsertComputed(key, () => new Outstanding()).begin());
  }

  retain(): this {
    this.#holds++;
    return this;
  }

  release(): void {
    if (--this.#holds > 0) return;
    this.keys.forEach((key, index) => {
      const outstanding = this.counts.get(key) as Outstanding;
      outstanding.end(this.#cohorts[index]);
      if (outstanding.count === 0) this.counts.delete(key);
    });
  }
}

export class Markers {
  /** Keyed by sender and team. */
  readonly #unstarted = new Map<number, Outstanding>();
  /** Keyed by sender and task group, and again by sender and ANY_GROUP. */
  readonly #unsettled = new Map<number, Outstanding>();

  constructor(private readonly sender: Sender) {}

  unstarted({ source, handler }: Binding): Pending {
    return new Pending(this.#unstarted, [this.#key(source, handler.team.id)]);
  }

  unsettled({ source, group }: Binding): Pending {
    const all = this.#key(source, ANY_GROUP);
    return new Pending(this.#unsettled, group === NO_GROUP ? [all] : [all, this.#key(source, group)]);
  }

  /** `scope` is a task group if the marker waits for messages to have `settled`, and else a team. */
  answer(source: number, call: number, settled: boolean, scope: number): void {
    const { runtime, outboxes } = this.sender;
    const reply = () => runtime.ended || outboxes.to(source).putFewNumbered(REPLY_NUMBER, call, 0, 0, 0, 0);
    const earlier = (settled ? this.#unsettled : this.#unstarted).get(this.#key(source, scope))?.wait();
    if (earlier) earlier.then(reply);
    else reply();
  }

  #key(source: number, scope: number): number {
    return scope * this.sender.runtime.size + source;
  }
}
