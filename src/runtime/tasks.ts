import type { DistributedError } from "../base/errors.ts";
import { native } from "../native/index.ts";
import { awaitAbandonedLater } from "./abandoned.ts";
import { WAIT } from "./exchange.ts";
import type { Runtime } from "./runtime.ts";
import type { Stall, Wait } from "./stalls.ts";

/** How long a native step may wait for its task to finish. `parking` does not wait, and lets the task be parked. */
export const Patience = { none: 0, brief: 1, blocking: 2, parking: 3 } as const;

const DONE = 0;
const WAITING = 1;
const WORKING = 2;
const QUEUED = 4;
const PARKED = 5;
/** With more tasks than this, those that wait for a frame of their team are not stepped until one comes. */
const PARK_ABOVE = 8;
/** Every active task is stepped in each pass, so more than these wait their turn. */
const MOST_ACTIVE = 64;
const NO_BUFFERS: readonly ArrayBufferView[] = [];

/** A native task that has been started. */
export interface Started<T> {
  /** For traces: "put". */
  readonly name: string;
  /** Up to four typed arrays, lent to native code for each step. */
  readonly buffers?: readonly (ArrayBufferView | undefined)[];
  /** Runs straight after the last step, while the registers hold the result. */
  finish(): T;
  describe(): Stall | Promise<Stall>;
}

export interface Task<T> extends Started<T> {
  /** Makes the native call, which returns the task's number, or 0 if it is done. It may wait as `patience` allows. */
  start(patience?: number): number;
}

interface Submitter<T, Work> {
  submit(task: Work, resolve: (value: T) => void, reject: (error: unknown) => void): void;
}

class Entry<T> implements Wait {
  id = 0;
  since: number | undefined;
  warned = false;
  adopted = false;
  began = 0;
  next: Entry<unknown> | undefined;

  constructor(
    readonly owner: Tasks,
    readonly task: Started<T>,
    readonly resolve: (value: T) => void,
    readonly reject: (error: unknown) => void,
  ) {}

  describe(): Stall | Promise<Stall> {
    return this.task.describe();
  }

  fail(error: DistributedError): void {
    this.owner.cancel(this as Entry<unknown>, error);
  }
}

/** Native operations that wait for peers. The progress engine steps them until they finish. */
export class Tasks {
  readonly #runtime: Runtime;
  readonly #active = new Set<Entry<unknown>>();
  /** By number. They are adopted ones, and not in `#active`. */
  readonly #parked = new Map<number, Entry<unknown>>();
  /** How many of `#active` were adopted. Those wait for as long as a peer likes, so they must not hold others up. */
  #adopted = 0;
  #first: Entry<unknown> | undefined;
  #last: Entry<unknown> | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    runtime.stalls.addSource(() => this.#active);
    runtime.stalls.addSource(() => this.#parked.values());
    runtime.onEnd((reason) => {
      const entries = [...this.#active, ...this.#parked.values()];
      for (let entry = this.#first; entry; entry = entry.next) entries.push(entry);
      this.#active.clear();
      this.#parked.clear();
      this.#first = this.#last = undefined;
      for (const entry of entries) entry.reject(reason);
    });
  }

  get active(): number {
    return this.#active.size + this.#parked.size;
  }

  /** Tasks start in the order of these calls. One of the callbacks may run before this returns. */
  submit<T>(task: Task<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const entry = new Entry(this, task, resolve, reject) as Entry<unknown>;
    if (this.#runtime.ended) reject(this.#runtime.ended);
    else if (!this.#last && this.#hasRoom()) this.#start(entry);
    else if (this.#last) this.#last = this.#last.next = entry;
    else this.#first = this.#last = entry;
  }

  /** `submit` with a promise. A caller with a `queue` of its own in front of this one may name that. */
  run<T, Work = Task<T>>(task: Work & Pick<Task<T>, "finish">, queue: Submitter<T, Work> = this as never): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let immediate = true;
    queue.submit(task, (value) => resolve(immediate ? this.#runtime.fairly(value) : value), reject);
    immediate = false;
    return promise;
  }

  /** Takes over a task that a fast path started itself and found unfinished. It never waits behind others. */
  adopt<T>(id: number, task: Started<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const entry = new Entry(this, task, resolve, reject) as Entry<unknown>;
    entry.id = id;
    entry.adopted = true;
    if (this.#runtime.tracer) entry.began = performance.now();
    this.#addAdopted(entry);
    this.#runtime.progress.kick();
  }

  /** Blocks until the task is done. No handler runs meanwhile. */
  runSync<T>(task: Task<T>): T {
    const { tracer, stalls } = this.#runtime;
    const began = tracer ? performance.now() : 0;
    const id = task.start(tracer ? Patience.none : Patience.blocking);
    if (id !== 0) {
      tracer?.beginWait();
      let wait: Wait | undefined;
      try {
        for (;;) {
          const outcome = step(id, Patience.blocking, task);
          if (outcome === DONE) break;
          wait ??= { describe: () => task.describe(), fail: (error) => this.#giveUp(id, error) };
          if (outcome === WORKING) wait.since = undefined;
          stalls.checkBlocked(wait);
        }
      } finally {
        tracer?.endWait();
      }
    }
    tracer?.span("transfers", task.name, began);
    return task.finish();
  }

  /** Blocks, stepping every task and running its callback, until `done`. No handler runs meanwhile. */
  blockUntil(done: () => boolean): void {
    const { tracer, stalls } = this.#runtime;
    tracer?.beginWait();
    try {
      for (let patient = false; !done(); ) {
        this.#runtime.assertLive();
        this.#runtime.exchange.poll(patient ? WAIT : 0);
        patient = !this.step(false);
        if (patient) for (const entry of this.#active) stalls.checkBlocked(entry);
      }
    } finally {
      tracer?.endWait();
      // After a poll the progress thread takes this PE to be awake, until the progress engine next goes to sleep.
      this.#runtime.progress.kick();
    }
  }

  /** True if any got further. */
  step(patient: boolean): boolean {
    if (this.#parked.size > 0) this.#wake();
    const patience = patient ? Patience.brief : this.active > PARK_ABOVE ? Patience.parking : Patience.none;
    let worked = false;
    // Tasks that callbacks add are visited too, so count to end.
    let left = this.#active.size;
    for (const entry of this.#active) {
      if (left-- === 0) break;
      let outcome: number;
      try {
        outcome = step(entry.id, patience, entry.task);
      } catch (error) {
        this.#remove(entry);
        entry.reject(error);
        worked = true;
        continue;
      }
      if (outcome === DONE) {
        this.#remove(entry);
        this.#finish(entry);
      } else if (outcome === PARKED) {
        this.#remove(entry);
        this.#parked.set(entry.id, entry);
      } else if (outcome === WORKING || outcome === QUEUED) entry.since = undefined;
      worked ||= outcome !== WAITING && outcome !== QUEUED && outcome !== PARKED;
    }
    this.#startQueued();
    return worked;
  }

  cancel(entry: Entry<unknown>, error: DistributedError): void {
    if (!this.#remove(entry) && !this.#parked.delete(entry.id)) return;
    this.#cancelNatively(entry.id, error);
    entry.reject(error);
    this.#startQueued();
  }

  #giveUp(id: number, error: DistributedError): never {
    this.#cancelNatively(id, error);
    throw error;
  }

  #cancelNatively(id: number, { pes }: DistributedError): void {
    if (native.cancel(id)) awaitAbandonedLater(this.#runtime, pes);
  }

  #addAdopted(entry: Entry<unknown>): void {
    this.#adopted++;
    this.#active.add(entry);
  }

  #wake(): void {
    for (let id = native.takeWoken(); id !== 0; id = native.takeWoken()) {
      const entry = this.#parked.get(id);
      this.#parked.delete(id);
      if (entry) this.#addAdopted(entry);
    }
  }

  #hasRoom(): boolean {
    return this.#active.size - this.#adopted < MOST_ACTIVE;
  }

  #remove(entry: Entry<unknown>): boolean {
    const wasActive = this.#active.delete(entry);
    if (wasActive && entry.adopted) this.#adopted--;
    return wasActive;
  }

  #startQueued(): void {
    while (this.#first && this.#hasRoom()) {
      const entry = this.#first;
      this.#first = entry.next;
      entry.next = undefined;
      if (!this.#first) this.#last = undefined;
      this.#start(entry);
    }
  }

  #start(entry: Entry<unknown>): void {
    if (this.#runtime.tracer) entry.began = performance.now();
    try {
      entry.id = (entry.task as Task<unknown>).start();
    } catch (error) {
      entry.reject(error);
      return;
    }
    if (entry.id === 0) {
      this.#finish(entry);
    } else {
      this.#active.add(entry);
      this.#runtime.progress.kick();
    }
  }

  #finish(entry: Entry<unknown>): void {
    let result: unknown;
    try {
      result = entry.task.finish();
    } catch (error) {
      entry.reject(error);
      return;
    }
    this.#runtime.tracer?.span("transfers", entry.task.name, entry.began);
    entry.resolve(result);
  }
}

function step(id: number, patience: number, { buffers = NO_BUFFERS }: Started<unknown>): number {
  return buffers.length === 0
    ? native.step(id, patience)
    : native.step(id, patience, buffers[0], buffers[1], buffers[2], buffers[3]);
}
