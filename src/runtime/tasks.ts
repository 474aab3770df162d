// JavaScript's side of the executor: it starts native tasks in order, and steps them until they finish.
import type { DistributedError } from "../base/errors.ts";
import { formatPes } from "../base/format.ts";
import { POLL_SPIN } from "../base/generated/exchange.ts";
import { STEP_ADVANCED, STEP_DONE, STEP_OTHERS_ADVANCED, STEP_PARKED, STEP_QUEUED } from "../base/generated/step.ts";
import { WAIT_MODE_BLOCK, WAIT_MODE_NO_WAIT, WAIT_MODE_PARK, WAIT_MODE_SPIN } from "../base/generated/wait-mode.ts";
import { Queue } from "../base/queue.ts";
import { native } from "../native/index.ts";
import type { Exchange } from "./exchange.ts";
import type { Lifetime } from "./lifetime.ts";
import type { Scheduler } from "./scheduler.ts";
import type { Stall, StallTimer, Wait } from "./stalls.ts";
import type { Tracer } from "./tracer.ts";

/** How the call that starts a task may wait for it to finish. */
export const WaitMode = { noWait: WAIT_MODE_NO_WAIT, spin: WAIT_MODE_SPIN, block: WAIT_MODE_BLOCK } as const;

/** Waking a parked task costs a native call, so tasks are parked only when there are more than these. */
const PARK_ABOVE = 8;
/** Each pass steps every task that is not parked, so only this many submitted tasks run at once. */
const MOST_SUBMITTED = 64;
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
  /** Makes the native call, which returns the task's number, or 0 if it is done. `mode` is a `WaitMode`. */
  start(mode?: number): number;
}

interface Submitter<T, Work> {
  submit(task: Work, resolve: (value: T) => void, reject: (error: unknown) => void): void;
}

class Entry implements Wait {
  id = 0;
  since: number | undefined;
  warned = false;
  /** Adopted tasks wait for as long as a peer likes, so they do not count towards MOST_SUBMITTED. */
  adopted = false;
  began = 0;

  constructor(
    readonly owner: Tasks,
    readonly task: Started<unknown>,
    readonly resolve: (value: never) => void,
    readonly reject: (error: unknown) => void,
  ) {}

  describe(): Stall | Promise<Stall> {
    return this.task.describe();
  }

  fail(error: DistributedError): void {
    this.owner.cancel(this, error);
  }
}

export class Tasks {
  /** Set by the teams. Those that hold one of `pes` must call `flush` before they next free memory. */
  onAbandoned: ((pes: readonly number[], flush: () => Promise<void> | undefined) => void) | undefined;
  readonly #lifetime: Lifetime;
  readonly #scheduler: Scheduler;
  readonly #stalls: StallTimer;
  readonly #exchange: Exchange;
  readonly #tracer: Tracer | undefined;
  readonly #stepped = new Set<Entry>();
  /** By number. */
  readonly #parked = new Map<number, Entry>();
  readonly #unstarted = new Queue<Entry>();
  /** How many of the stepped and parked tasks were submitted. */
  #submitted = 0;

  constructor(lifetime: Lifetime, scheduler: Scheduler, stalls: StallTimer, exchange: Exchange, tracer?: Tracer) {
    this.#lifetime = lifetime;
    this.#scheduler = scheduler;
    this.#stalls = stalls;
    this.#exchange = exchange;
    this.#tracer = tracer;
    stalls.addSource(() => [...this.#stepped, ...this.#parked.values()]);
    lifetime.onEnd((reason) => {
      const entries = [...this.#stepped, ...this.#parked.values()];
      for (let entry = this.#unstarted.shift(); entry; entry = this.#unstarted.shift()) entries.push(entry);
      this.#stepped.clear();
      this.#parked.clear();
      for (const entry of entries) entry.reject(reason);
    });
  }

  /** How many tasks have started and not finished. */
  get active(): number {
    return this.#stepped.size + this.#parked.size;
  }

  /** Tasks start in the order of these calls. One of the callbacks may run before this returns. */
  submit<T>(task: Task<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const entry = new Entry(this, task, resolve, reject);
    if (this.#lifetime.ended) reject(this.#lifetime.ended);
    else if (this.#unstarted.length === 0 && this.#submitted < MOST_SUBMITTED) this.#start(entry);
    else this.#unstarted.push(entry);
  }

  /** `submit` with a promise. A caller with a `queue` of its own in front of this one may name that. */
  run<T, Work = Task<T>>(task: Work & Pick<Task<T>, "finish">, queue: Submitter<T, Work> = this as never): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let immediate = true;
    queue.submit(task, (value) => resolve(immediate ? this.#scheduler.yieldIfDue(value) : value), reject);
    immediate = false;
    return promise;
  }

  /** Takes over a task that a fast path started itself and found unfinished. It never waits behind others. */
  adopt<T>(id: number, task: Started<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const entry = new Entry(this, task, resolve, reject);
    entry.id = id;
    entry.adopted = true;
    if (this.#tracer) entry.began = performance.now();
    this.#stepped.add(entry);
    this.#scheduler.kick();
  }

  /** Blocks until the task is done. No handler runs meanwhile. */
  runSync<T>(task: Task<T>): T {
    const tracer = this.#tracer;
    const began = tracer ? performance.now() : 0;
    const id = task.start(tracer ? WAIT_MODE_NO_WAIT : WAIT_MODE_BLOCK);
    if (id !== 0) this.#blockOn(id, task);
    tracer?.span("transfers", task.name, began);
    return task.finish();
  }

  #blockOn(id: number, task: Started<unknown>): void {
    const fail = (error: DistributedError): never => {
      this.#cancelNatively(id, error);
      throw error;
    };
    const wait: Wait = { describe: () => task.describe(), fail };
    this.#tracer?.beginWait();
    try {
      for (;;) {
        const outcome = step(id, WAIT_MODE_BLOCK, task);
        if (outcome === STEP_DONE) return;
        if (outcome === STEP_ADVANCED) wait.since = undefined;
        this.#stalls.checkBlocked(wait);
      }
    } finally {
      this.#tracer?.endWait();
    }
  }

  /** Blocks, stepping every task and running its callback, until `done`. No handler runs meanwhile. */
  blockUntil(done: () => boolean): void {
    this.#tracer?.beginWait();
    try {
      for (let idle = false; !done(); ) {
        this.#lifetime.assertLive();
        this.#exchange.poll(idle ? POLL_SPIN : 0);
        idle = !this.step(false);
        if (idle) for (const entry of this.#stepped) this.#stalls.checkBlocked(entry);
      }
    } finally {
      this.#tracer?.endWait();
      // After a poll the progress thread takes this PE to be awake, until the progress engine next goes to sleep.
      this.#scheduler.kick();
    }
  }

  /** Steps each task that is not parked. True if anything moved. */
  step(spin: boolean): boolean {
    if (this.#parked.size > 0) this.#unparkWoken();
    const mode = spin ? WAIT_MODE_SPIN : this.active > PARK_ABOVE ? WAIT_MODE_PARK : WAIT_MODE_NO_WAIT;
    let worked = false;
    // The loop would also visit the tasks that callbacks add, and so might never end without this count.
    let left = this.#stepped.size;
    for (const entry of this.#stepped) {
      if (left-- === 0) break;
      let outcome: number;
      try {
        outcome = step(entry.id, mode, entry.task);
      } catch (error) {
        this.#remove(entry);
        entry.reject(error);
        worked = true;
        continue;
      }
      if (outcome === STEP_DONE) {
        this.#remove(entry);
        this.#finish(entry);
      } else if (outcome === STEP_PARKED) {
        this.#stepped.delete(entry);
        this.#parked.set(entry.id, entry);
      } else if (outcome === STEP_ADVANCED || outcome === STEP_QUEUED) entry.since = undefined;
      worked ||= outcome === STEP_DONE || outcome === STEP_ADVANCED || outcome === STEP_OTHERS_ADVANCED;
    }
    this.#startQueued();
    return worked;
  }

  cancel(entry: Entry, error: DistributedError): void {
    if (!this.#remove(entry)) return;
    this.#cancelNatively(entry.id, error);
    entry.reject(error);
    this.#startQueued();
  }

  /**
   * libfabric cannot take back a put or an atomic whose task is cancelled. It must land before its target's memory is
   * freed, or it could land in the next allocation.
   */
  #cancelNatively(id: number, { pes }: DistributedError): void {
    if (native.cancel(id)) this.onAbandoned?.(pes, () => this.#flushAbandoned(pes));
  }

  #flushAbandoned(pes: readonly number[]): Promise<void> | undefined {
    const id = this.#lifetime.ended ? 0 : native.awaitAbandoned();
    if (id === 0) return undefined;
    const describe = () => ({ text: `an operation that timed out has still not reached ${formatPes(pes)}`, pes });
    const landed = new Promise<void>((resolve, reject) => {
      this.adopt(id, { name: "flush", finish() {}, describe }, resolve, reject);
    });
    // To go on after a failure would let the memory be freed, so it ends the job.
    return landed.catch((cause) => this.#lifetime.fatal("a transfer cannot be finished", cause));
  }

  #unparkWoken(): void {
    for (let id = native.takeWoken(); id !== 0; id = native.takeWoken()) {
      const entry = this.#parked.get(id);
      this.#parked.delete(id);
      if (entry) this.#stepped.add(entry);
    }
  }

  /** False if the task had ended already. */
  #remove(entry: Entry): boolean {
    const removed = this.#stepped.delete(entry) || this.#parked.delete(entry.id);
    if (removed && !entry.adopted) this.#submitted--;
    return removed;
  }

  #startQueued(): void {
    while (this.#unstarted.length > 0 && this.#submitted < MOST_SUBMITTED)
      this.#start(this.#unstarted.shift() as Entry);
  }

  #start(entry: Entry): void {
    if (this.#tracer) entry.began = performance.now();
    try {
      entry.id = (entry.task as Task<unknown>).start();
    } catch (error) {
      return void entry.reject(error);
    }
    if (entry.id === 0) return void this.#finish(entry);
    this.#submitted++;
    this.#stepped.add(entry);
    this.#scheduler.kick();
  }

  #finish(entry: Entry): void {
    let result: unknown;
    try {
      result = entry.task.finish();
    } catch (error) {
      return void entry.reject(error);
    }
    this.#tracer?.span("transfers", entry.task.name, entry.began);
    entry.resolve(result as never);
  }
}

function step(id: number, mode: number, { buffers = NO_BUFFERS }: Started<unknown>): number {
  // Each argument of a native call costs time, even one that is undefined.
  return buffers.length === 0
    ? native.step(id, mode)
    : native.step(id, mode, buffers[0], buffers[1], buffers[2], buffers[3]);
}
