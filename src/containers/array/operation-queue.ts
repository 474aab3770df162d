import { type AnyElements, copyOf } from "../../base/dtype.ts";
import { type Cohort, Outstanding } from "../../base/outstanding.ts";
import { Queue } from "../../base/queue.ts";
import { MOST_TAKEN_BYTES } from "../../memory/window.ts";
import { native } from "../../native/index.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Stall } from "../../runtime/stalls.ts";
import type { Task } from "../../runtime/tasks.ts";
import type { Flushable, TeamContext } from "../../runtime/team-context.ts";

/** An array's tasks issue their work one after another, so more than these would be polled in vain. */
const MAX_STARTED = 16;

const WITHDRAWN = Symbol("withdrawn");

/** The queue of the array on which a call is blocking, if one is. */
let blocking: OperationQueue | undefined;

/** The array whose operations are queued. */
export interface QueueOwner extends Flushable {
  readonly id: number;
  readonly team: TeamContext;
  readonly runtime: Runtime;
  stall(name: string): Stall;
}

export interface Operation<T> extends Omit<Task<T>, "describe"> {
  /** How many of `buffers`, from the first, are the program's sources. `start` must read them from that list. */
  readonly sources?: number;
  /** For an operation whose `finish` runs a lock's body: gives the lock back, so that `start` can ask for it again. */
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
export class OperationQueue {
  readonly unfinished = new Outstanding();
  readonly #owner: QueueOwner;
  readonly #waiting = new Queue<() => void>();
  #started = 0;
  #starting = false;
  /** Set while an operation might yet be withdrawn, since no later one may start before it. */
  #held = false;
  #restart: (() => void) | undefined;

  constructor(owner: QueueOwner) {
    this.#owner = owner;
  }

  run<T>(operation: Operation<T>): Promise<T> {
    const result = this.#owner.runtime.tasks.run<T, Operation<T>>(operation, this);
    if (this.unfinished.count > 0) takeSources(operation);
    return result;
  }

  /** Blocks until `start` has had one of its two callbacks called. */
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

  /** No user code runs meanwhile, except the bodies of this array's locks that come earlier in program order. */
  blockUntil(done: () => boolean): void {
    const outer = blocking;
    blocking = this;
    try {
      this.#resume();
      this.#owner.runtime.tasks.blockUntil(done);
    } finally {
      blocking = outer;
    }
  }

  /** One of the callbacks may run before this returns. */
  submit<T>(operation: Operation<T>, resolve: (value: T) => void, reject: (error: unknown) => void): void {
    const owner = this.#owner;
    const cohort = this.unfinished.begin();
    const { name, buffers, start, finish, withdraw } = operation;
    const task = { name, buffers, start, finish, describe: () => owner.stall(name) };
    const done = (value: T) => {
      this.traceMappedBytes();
      resolve(value);
      this.#finished(cohort);
    };
    const failed = (error: unknown) => {
      reject(error);
      this.#finished(cohort);
    };
    if (withdraw) this.#waiting.push(() => this.#attempt(task, withdraw, done, failed));
    else this.#waiting.push(() => owner.runtime.tasks.submit(task, done, failed));
    this.#startWaiting();
    if (this.unfinished.count > 0) owner.team.markDirty(owner);
  }

  /** Adds to the trace the bytes that operations have reached by mapped memory, which no transport has counted. */
  traceMappedBytes(): void {
    const { tracer, ended } = this.#owner.runtime;
    if (tracer && !ended) tracer.oneSidedBytes += native.arrayTakeMappedBytes(this.#owner.id);
  }

  /**
   * Submits a request for a lock. If it is granted while a call on another array blocks, the body may not run, and
   * peers may be waiting for the lock. So it is withdrawn, and asked for again later.
   */
  #attempt<T>(task: Task<T>, withdraw: () => void, done: (value: T) => void, failed: (error: unknown) => void): void {
    const { tasks, progress } = this.#owner.runtime;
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
    // Operations that finish at once would otherwise start each other recursively, and overflow the stack.
    if (this.#starting) return;
    this.#starting = true;
    try {
      while (this.#waiting.first && !this.#held && this.#started < MAX_STARTED) {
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
