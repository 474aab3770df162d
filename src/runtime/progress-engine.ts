import { drainMicrotasks } from "bun:jsc";
import { native } from "../native/index.ts";
import { enterCallback } from "./callback.ts";
import { RECEIVE, WAIT } from "./exchange.ts";
import type { Runtime } from "./runtime.ts";

/** The program and the handlers each get this long, so that timers run about every millisecond. */
export const SLICE_MS = 0.4;
/** With nothing to do, I/O gets a turn this often. */
const IDLE_SLICE_MS = 0.025;
/** How long to poll before sleeping, which makes the next wake-up cost some 100 µs. */
const SPIN_MS = 0.5;
const OVERSUBSCRIBED_SPIN_MS = 0.1;
/** Tasks, watchers and the native channel get a pass after this many messages by the eager path. */
const EAGER_MESSAGES_A_PASS = 16;

/** The message layer, as the progress engine sees it. */
export interface Receiver {
  /** Whether it has messages left to start, and so wants `resume` and no new bytes. */
  readonly busy: boolean;
  receive(bytes: number): void;
  resume(): void;
}

/**
 * The progress loop. It runs in a turn of the event loop of its own, and runs the program's continuations between its
 * passes, so that an exchange costs no further turn and a handler starts only while the program awaits.
 */
export class ProgressEngine {
  receiver!: Receiver;
  /** Past this time, a call that finishes at once must still let the event loop turn. */
  deadline = 0;
  readonly #runtime: Runtime;
  #hooks: (() => void)[] = [];
  #spareHooks: (() => void)[] = [];
  #beforePass: PromiseWithResolvers<void> | undefined;
  #afterPass: PromiseWithResolvers<void> | undefined;
  #scheduled = false;
  #running = false;
  #lastWork = 0;
  #kicked = false;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Call after starting anything that the progress engine must finish. */
  kick(): void {
    this.#kicked = true;
    if (!this.#running) this.#schedule();
  }

  /** Runs `hook` once, within a turn and before the progress engine next waits. For sending what has been staged. */
  later(hook: () => void): void {
    this.#hooks.push(hook);
    this.kick();
  }

  /** Resolves in the next turn, after timers. */
  nextTurn(): Promise<void> {
    this.#schedule();
    this.#beforePass ??= Promise.withResolvers();
    return this.#beforePass.promise;
  }

  /** Resolves in the next turn, after timers and the handlers of what has arrived. */
  nextPass(): Promise<void> {
    this.#schedule();
    this.#afterPass ??= Promise.withResolvers();
    return this.#afterPass.promise;
  }

  /** The progress thread calls this too, to wake a sleeping PE. */
  readonly run = (): void => {
    if (this.#running) return;
    this.#running = true;
    // A handler may have scheduled this turn.
    enterCallback(undefined);
    try {
      this.#turn();
    } catch (error) {
      this.#runtime.fail(error);
    } finally {
      this.#running = false;
    }
  };

  readonly #runScheduled = (): void => {
    this.#scheduled = false;
    if (this.#running) this.#schedule();
    else this.run();
  };

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(this.#runScheduled);
  }

  #turn(): void {
    const runtime = this.#runtime;
    const start = performance.now();
    const [before, after] = [this.#beforePass, this.#afterPass];
    this.#beforePass = this.#afterPass = undefined;
    this.deadline = start + SLICE_MS;
    if (before) this.#resume(before);
    let worked: boolean;
    try {
      worked = this.#pass(false);
    } finally {
      if (after) this.#resume(after);
    }
    for (let passes = 1; ; passes++) {
      this.#runHooks();
      const now = performance.now();
      if (worked || this.#kicked) this.#lastWork = now;
      this.#kicked = false;
      if (runtime.ended || this.#scheduled) return;
      const idle = now - this.#lastWork;
      if (idle > (runtime.oversubscribed ? OVERSUBSCRIBED_SPIN_MS : SPIN_MS)) break;
      if (now > this.deadline || Math.min(idle, now - start) > IDLE_SLICE_MS) return void this.#schedule();
      worked = passes % EAGER_MESSAGES_A_PASS !== 0 && this.#takeEager();
      if (!worked) worked = this.#pass(!runtime.eager.expecting);
    }
    this.#sleep();
  }

  #resume(waiters: PromiseWithResolvers<void>): void {
    this.#runtime.tracer?.endWait();
    waiters.resolve();
    drainMicrotasks();
  }

  #runHooks(): void {
    while (this.#hooks.length > 0) {
      const hooks = this.#hooks;
      this.#hooks = this.#spareHooks;
      this.#spareHooks = hooks;
      for (let hook = hooks.pop(); hook && !this.#runtime.ended; hook = hooks.pop()) hook();
    }
  }

  /** True if a message came. */
  #takeEager(): boolean {
    const { eager } = this.#runtime;
    const bytes = eager.expecting && !this.receiver.busy ? eager.receive() : 0;
    if (bytes === 0) return false;
    this.receiver.receive(bytes);
    this.#runHooks();
    drainMicrotasks();
    return true;
  }

  /** True if anything happened. */
  #pass(patient: boolean): boolean {
    const { tasks, watchers, tracer, oversubscribed, exchange } = this.#runtime;
    this.#runHooks();
    if (this.#runtime.ended) return false;
    if (tracer && this.#runtime.waiting) tracer.beginWait();
    // Only one of the three can wait natively, and a watcher is quickest when none does.
    const mayWait = patient && (watchers.size === 0 || oversubscribed);
    const loneTask = mayWait && tasks.active === 1;
    const { busy } = this.receiver;
    const polled = exchange.poll(busy ? 0 : mayWait && !loneTask ? RECEIVE | WAIT : RECEIVE);
    let worked = busy || polled !== 0;
    if (worked) tracer?.endWait();
    if (busy) this.receiver.resume();
    else if (polled > 1) this.receiver.receive(polled & ~1);
    // Replies go first, as the tasks and the program may now work for long.
    this.#runHooks();
    if (tasks.active > 0 && tasks.step(loneTask && !worked)) worked = true;
    if (watchers.size > 0 && watchers.check()) worked = true;
    if (worked) {
      tracer?.endWait();
      this.#runHooks();
      drainMicrotasks();
    }
    return worked;
  }

  #sleep(): void {
    const runtime = this.#runtime;
    const watching = runtime.tasks.active > 0 || runtime.watchers.size > 0;
    native.unwatch();
    if (watching && this.#pass(false)) this.#kicked = true;
    if (runtime.ended) return;
    if (this.#kicked || !runtime.watchers.watchMemory() || !native.sleep(watching)) this.#schedule();
    else runtime.stalls.keepAlive(runtime.alive);
  }
}
