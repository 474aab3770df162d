import { drainMicrotasks } from "bun:jsc";
import { enterCallback } from "./callback.ts";
import type { Lifetime } from "./lifetime.ts";
import type { Tracer } from "./tracer.ts";

/** The program and the handlers each get this long, so that timers run about every millisecond. */
export const SLICE_MS = 0.4;

/** The message layer, as the progress engine sees it. */
export interface Receiver {
  /** Whether it has messages left to start, and so wants `resume` and no new bytes. */
  readonly busy: boolean;
  receive(bytes: number): void;
  resume(): void;
}

/** What runs in a turn: the progress engine. */
export interface Engine {
  /** Polls, starts handlers, steps tasks and checks watchers. True if anything happened. */
  pass(maySpin: boolean): boolean;
  /** Makes further passes, and then schedules another turn or goes to sleep. */
  finishTurn(start: number, worked: boolean): void;
}

/** Gives the progress engine its turns of the event loop, and lets the layers above ask for one. */
export class Scheduler {
  engine!: Engine;
  receiver!: Receiver;
  /** Past this time, a call that finishes at once must still let the event loop turn. */
  deadline = 0;
  /** Whether a turn is pending. */
  scheduled = false;
  /** Set by `kick`, and cleared by the engine, for which it counts as work. */
  kicked = false;
  readonly #lifetime: Lifetime;
  readonly #tracer: Tracer | undefined;
  #hooks: (() => void)[] = [];
  #spareHooks: (() => void)[] = [];
  #beforePass: PromiseWithResolvers<void> | undefined;
  #afterPass: PromiseWithResolvers<void> | undefined;
  #running = false;

  constructor(lifetime: Lifetime, tracer: Tracer | undefined) {
    this.#tracer = tracer;
    this.#lifetime = lifetime;
  }

  /** Call after starting anything that the progress engine must finish. */
  kick(): void {
    this.kicked = true;
    if (!this.#running) this.schedule();
  }

  /** Runs `hook` once, within a turn and before the progress engine next waits. For sending what has been staged. */
  later(hook: () => void): void {
    this.#hooks.push(hook);
    this.kick();
  }

  runHooks(): void {
    while (this.#hooks.length > 0) {
      const hooks = this.#hooks;
      this.#hooks = this.#spareHooks;
      this.#spareHooks = hooks;
      for (let hook = hooks.pop(); hook && !this.#lifetime.ended; hook = hooks.pop()) hook();
    }
  }

  /** Resolves in the next turn, after timers. */
  nextTurn(): Promise<void> {
    this.schedule();
    this.#beforePass ??= Promise.withResolvers();
    return this.#beforePass.promise;
  }

  /** Resolves in the next turn, after timers and the handlers of what has arrived. */
  nextPass(): Promise<void> {
    this.schedule();
    this.#afterPass ??= Promise.withResolvers();
    return this.#afterPass.promise;
  }

  /** The result of a call that finished at once. Past the deadline it waits a turn, or a loop of them would starve timers. */
  yieldIfDue<T>(value: T): T | Promise<T> {
    return performance.now() < this.deadline ? value : this.#afterTurn(value);
  }

  /** Apart from `yieldIfDue`, as a method that makes a closure allocates on every call. */
  #afterTurn<T>(value: T): Promise<T> {
    return this.nextTurn().then(() => value);
  }

  schedule(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    setImmediate(this.#runScheduled);
  }

  readonly #runScheduled = (): void => {
    this.scheduled = false;
    if (this.#running) this.schedule();
    else this.run();
  };

  /** Takes a turn. The progress thread has this called too, to wake a sleeping PE. */
  readonly run = (): void => {
    if (this.#running) return;
    this.#running = true;
    // If a handler scheduled this turn, the turn has inherited the handler's name.
    enterCallback(undefined);
    try {
      this.#turn();
    } catch (error) {
      this.#lifetime.fatal("the runtime failed", error);
    } finally {
      this.#running = false;
    }
  };

  #turn(): void {
    const start = performance.now();
    const [before, after] = [this.#beforePass, this.#afterPass];
    this.#beforePass = this.#afterPass = undefined;
    this.deadline = start + SLICE_MS;
    if (before) this.#resume(before);
    let worked: boolean;
    try {
      worked = this.engine.pass(false);
    } finally {
      if (after) this.#resume(after);
    }
    this.engine.finishTurn(start, worked);
  }

  #resume(waiters: PromiseWithResolvers<void>): void {
    this.#tracer?.endWait();
    waiters.resolve();
    drainMicrotasks();
  }
}
