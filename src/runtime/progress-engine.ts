// JavaScript's side of the progress engine. It runs the program's continuations between its passes, so that an exchange
// costs no further turn of the event loop, and a handler starts only while the program awaits.
import { drainMicrotasks } from "bun:jsc";
import { POLL_RECEIVE, POLL_SPIN } from "../base/generated/exchange.ts";
import { native } from "../native/index.ts";
import type { EagerPath } from "./eager-path.ts";
import type { Exchange } from "./exchange.ts";
import type { Lifetime } from "./lifetime.ts";
import type { Engine, Scheduler } from "./scheduler.ts";
import type { Tasks } from "./tasks.ts";
import type { Tracer } from "./tracer.ts";
import type { WaitPolicy } from "./wait-policy.ts";
import type { Watchers } from "./watchers.ts";

/** Tasks, watchers and the native channel get a pass after this many messages by the eager path. */
const EAGER_MESSAGES_PER_PASS = 16;

interface Parts {
  readonly lifetime: Lifetime;
  readonly scheduler: Scheduler;
  readonly waitPolicy: WaitPolicy;
  readonly exchange: Exchange;
  readonly eager: EagerPath;
  readonly tasks: Tasks;
  readonly watchers: Watchers;
  readonly tracer: Tracer | undefined;
  /** Whether the program has a call pending that only a peer can finish. */
  isWaiting(): boolean;
  onSleep(): void;
}

export class ProgressEngine implements Engine {
  readonly #parts: Parts;
  #lastWork = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  finishTurn(start: number, firstWorked: boolean): void {
    const { lifetime, scheduler, waitPolicy, eager } = this.#parts;
    for (let passes = 1, worked = firstWorked; ; passes++) {
      scheduler.runHooks();
      const now = performance.now();
      if (worked || scheduler.kicked) this.#lastWork = now;
      scheduler.kicked = false;
      if (lifetime.ended || scheduler.scheduled) return;
      const idle = now - this.#lastWork;
      if (waitPolicy.shouldSleep(idle)) break;
      if (now > scheduler.deadline || waitPolicy.shouldYield(Math.min(idle, now - start))) {
        return void scheduler.schedule();
      }
      worked = passes % EAGER_MESSAGES_PER_PASS !== 0 && this.#takeEager();
      if (!worked) worked = this.pass(!eager.expecting);
    }
    this.#sleep();
  }

  /** True if a message came. */
  #takeEager(): boolean {
    const { eager, scheduler } = this.#parts;
    const bytes = eager.expecting && !scheduler.receiver.busy ? eager.receive() : 0;
    if (bytes === 0) return false;
    scheduler.receiver.receive(bytes);
    scheduler.runHooks();
    drainMicrotasks();
    return true;
  }

  pass(maySpin: boolean): boolean {
    const { lifetime, scheduler, waitPolicy, exchange, tasks, watchers, tracer } = this.#parts;
    scheduler.runHooks();
    if (lifetime.ended) return false;
    if (tracer && this.#parts.isWaiting()) tracer.beginWait();
    // Native code can spin either in the poll or in a lone task's step, and in neither would it see a watcher's condition.
    const spins = maySpin && (watchers.size === 0 || waitPolicy.oversubscribed);
    const loneTask = spins && tasks.active === 1;
    const { receiver } = scheduler;
    const { busy } = receiver;
    const polled = exchange.poll(busy ? 0 : spins && !loneTask ? POLL_RECEIVE | POLL_SPIN : POLL_RECEIVE);
    let worked = busy || polled !== 0;
    if (worked) tracer?.endWait();
    if (busy) receiver.resume();
    else if (polled > 1) receiver.receive(polled & ~1);
    // Replies go first, as the tasks and the program may now work for long.
    scheduler.runHooks();
    if (tasks.active > 0 && tasks.step(loneTask && !worked)) worked = true;
    if (watchers.size > 0 && watchers.check()) worked = true;
    if (worked) {
      tracer?.endWait();
      scheduler.runHooks();
      drainMicrotasks();
    }
    return worked;
  }

  #sleep(): void {
    const { lifetime, scheduler, tasks, watchers } = this.#parts;
    const onEvents = tasks.active > 0 || watchers.size > 0;
    native.unwatch();
    // `native.sleep` looks only for events since the last poll, so the tasks must have been stepped after that poll.
    if (onEvents && this.pass(false)) scheduler.kicked = true;
    if (lifetime.ended) return;
    if (scheduler.kicked || !watchers.memory.watchAll() || !native.sleep(onEvents)) scheduler.schedule();
    else this.#parts.onSleep();
  }
}
