import { Queue } from "../base/queue.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Tracer } from "../runtime/tracer.ts";
import { explainRefusal } from "./refusal.ts";
import { type Operation, type Soon, Stepper } from "./stepper.ts";

const DONE = Promise.resolve();

export interface Runner {
  call<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T>;
}

const queues = new WeakMap<TeamContext, CollectiveQueue>();

/** A team's collectives, which run one at a time in the order of their calls. */
export class CollectiveQueue implements Runner {
  readonly stepper: Stepper;
  /** Set while a collective that is queued may never get its turn. What this rejects with fails that collective. */
  watchQueued: ((name: string) => Promise<unknown>) | undefined;
  #busy = false;
  readonly #waiting = new Queue<() => void>();

  static of(team: TeamContext): CollectiveQueue {
    const queue = queues.get(team) ?? new CollectiveQueue(team);
    queues.set(team, queue);
    return queue;
  }

  private constructor(readonly team: TeamContext) {
    this.stepper = new Stepper(team, explainRefusal);
  }

  /** How many collectives the program has called, and how many of them are over. */
  get progress(): { called: number; over: number } {
    const { sequence } = this.stepper;
    return { called: sequence + this.#waiting.length, over: sequence - Number(this.#busy) };
  }

  call<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T> {
    let result: Soon<T>;
    try {
      this.team.enterCollective(name);
      if (this.#busy) return this.#enqueue(name, operation, a, b, c);
    } catch (error) {
      return Promise.reject(error);
    }
    this.#busy = true;
    const { epoch } = this.team;
    try {
      result = this.#run(name, operation, a, b, c);
    } catch (error) {
      result = Promise.reject(error);
    }
    if (result instanceof Promise) return this.#holdThrough(result);
    if (this.#waiting.length === 0) this.#busy = false;
    else this.#advance();
    const fair = this.stepper.yieldIfDue(result, epoch);
    return fair === undefined ? (DONE as Promise<T>) : Promise.resolve(fair);
  }

  #enqueue<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = async () => {
        const { epoch } = this.team;
        return this.stepper.yieldIfDue(await this.#run(name, operation, a, b, c), epoch);
      };
      this.#waiting.push(() => this.#holdThrough(run()).then(resolve, reject));
      this.watchQueued?.(name).catch((error) => reject(this.stepper.abandon(error)));
    });
  }

  #holdThrough<T>(result: Promise<T>): Promise<T> {
    // The caller gets a promise of its own, so that a rejection which it ignores is still reported.
    return result.finally(this.#advance);
  }

  readonly #advance = (): void => {
    const next = this.#waiting.shift();
    if (next) next();
    else this.#busy = false;
    this.team.runtime.watchers.recheck();
  };

  #run<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Soon<T> {
    const { stepper } = this;
    stepper.name = name;
    stepper.sequence++;
    const { tracer } = stepper.runtime;
    return tracer ? this.#trace(tracer, operation, a, b, c) : stepper.attempt(operation, a, b, c);
  }

  #trace<T, A, B, C>(tracer: Tracer, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Soon<T> {
    const { name, sequence } = this.stepper;
    const start = performance.now();
    const record = () => tracer.span("collectives", name, start, { team: this.team.name, sequence });
    const result = this.stepper.attempt(operation, a, b, c);
    if (result instanceof Promise) return result.finally(record);
    record();
    return result;
  }
}
