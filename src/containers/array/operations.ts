import { type AnyElements, copyOf } from "../../base/dtype.ts";
import { type Cohort, Outstanding } from "../../base/outstanding.ts";
import { Queue } from "../../base/queue.ts";
import { MOST_TAKEN_BYTES } from "../../memory/window.ts";
import { native } from "../../native/index.ts";
import type { Task } from "../../runtime/tasks.ts";
import type { Flushable } from "../../runtime/team-context.ts";
import type { Core } from "./core.ts";

/** Native tasks take turns, so more than these would only be polled in vain, and crowd out other arrays' tasks. */
const MOST_STARTED = 16;

const WITHDRAWN = Symbol("withdrawn");

/** The array whose call is blocking, if any is. */
let blocking: Operations | undefined;

export interface Operation<T> extends Omit<Task<T>, "describe"> {
  /** How many of `buffers`, from the first, are the program's sources. `start` must read them from that list. */
  readonly sources?: number;
  /** For one whose `finish` runs the program's code: gives up what `start` obtained, so that it can start again. */
  withdraw?(): void;
}

/** Replaces small sources with copies, for an operation that outlasts its call. The program may then reuse its own. */
function takeSources({ buffers, sources = 0 }: Operation<unknown>): void {
  const list = buffers as (AnyElements | undefined)[];
  for (let index = 0; index < sources; index++) {
    const source = list[index];
    if (source?.length && source.byteLength <= MOST_TAKEN_BYTES) list[index] = copyOf(source);
  }
}

/** One array's unfinished operations on this PE. They start in the order of their calls, which native code keeps. */
export class Operations implements Flushable {
  readonly unfinished = new Outstanding();
  readonly #core: Core;
  readonly #waiting = new Queue<() => void>();
  #started = 0;
  #starting = false;
  /** Nothing may start after an operation that might yet be withdrawn. */
  #held = false;
  #restart: (() => void) | undefined;

  constructor(core: Core) {
    this.#core = core;
  }

  /** Scalar calls that were staged earlier go first. */
  run<T>(operation: Operation<T>): Promise<T> {
    this.#core.stage.flush();
    const result = this.#core.runtime.tasks.run<T, Operation<T>>(operation, this);
    if (this.unfinished.count > 0) takeSources(operation);
    return result;
  }

  runSync<T>(operation: Operation<T>): T {
    this.#core.stage.flush();
    return this.wait<T>((resolve, reject) => this.submit(operation, resolve, reject));
  }

  /** Blocks until what `start` starts has called back. */
  wait<T>(start: (resolve: (value: T) => void, reject: (error: unknown) => void) => void): T {
    let outcome: { value: T } | { error: unknown } | undefined;
    start(
      (value) => {
        outcome = { value };
      },
      (error) => {
        outcome = { error };
      },
    );
    if (!outcome) this.blockUntil(() => outcome !== undefined);
    const settled = outcome as NonNullable<typeof outcome>;
    if ("error" in settled) throw settled.error;
    return settled.value;
  }

  /** The only code of the program's that runs meanwhile is this array's lock bodies, which the call must follow. */
  blockUntil(done: () => boolean): void {
    const outer = blocking;
    blocking = this;
    try {
      this.#resume();
      this.#core.runtime.tasks.blockUntil(done);
    } finally {
      blocking = outer;
    }
  }

  /** One of the callbacks may run before this returns. */
  submit<T>(operation: Operation<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const core = this.#core;
    const cohort = this.unfinished.begin();
    const { name, buffers, start, finish, withdraw } = operation;
    const task = { name, buffers, start, finish, describe: () => core.stall(name) };
    const done = (value: T) => {
      const { tracer, ended } = core.runtime;
      if (tracer && !ended) tracer.oneSidedBytes += native.arrayTakeMoved(core.id);
      resolve(value);
      this.#finished(cohort);
    };
    const failed = (error: unknown) => {
      reject(error);
      this.#finished(cohort);
    };
    if (withdraw) this.#waiting.push(() => this.#attempt(task, withdraw, done, failed));
    else this.#waiting.push(() => core.runtime.tasks.submit(task, done, failed));
    this.#startWaiting();
    if (this.unfinished.count > 0) core.team.markDirty(this);
  }

  flush(): Promise<void> | undefined {
    this.#core.stage.flush();
    return this.unfinished.wait();
  }

  /** While another array's call blocks, it neither runs the program's code nor keeps a lock that peers may wait for. */
  #attempt<T>(task: Task<T>, withdraw: () => void, done: (value: T) => void, failed: (error: unknown) => void): void {
    const { tasks, progress } = this.#core.runtime;
    const finish = () => {
      if (blocking === undefined || blocking === this) return task.finish();
      withdraw();
      return WITHDRAWN;
    };
    this.#held = true;
    tasks.submit<T | typeof WITHDRAWN>(
      { ...task, finish },
      (value) => {
        this.#held = value === WITHDRAWN;
        if (value !== WITHDRAWN) return done(value);
        this.#restart = () => this.#attempt(task, withdraw, done, failed);
        void progress.nextTurn().then(() => this.#resume());
      },
      (error) => {
        this.#held = false;
        failed(error);
      },
    );
  }

  #resume(): void {
    const restart = this.#restart;
    this.#restart = undefined;
    restart?.();
  }

  #startWaiting(): void {
    // Operations that finish at once would else start each other, to any depth.
    if (this.#starting) return;
    this.#starting = true;
    try {
      while (this.#waiting.first && !this.#held && this.#started < MOST_STARTED) {
        this.#started++;
        this.#waiting.shift()?.();
      }
    } finally {
      this.#starting = false;
    }
  }

  #finished(cohort: Cohort): void {
    this.unfinished.end(cohort);
    this.#started--;
    this.#startWaiting();
  }
}
