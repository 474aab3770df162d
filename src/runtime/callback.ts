// Which of the program's callbacks is running: a handler, say. The name follows it through awaits and timers, so that a
// collective can be refused however deep in async calls it is made.
import type { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

let storage: AsyncLocalStorage<string | undefined> | undefined;

/** Loaded at first use, as it would add a millisecond to the start of jobs that have no callback. */
function load(): AsyncLocalStorage<string | undefined> {
  storage ??= new (require("node:async_hooks").AsyncLocalStorage)() as AsyncLocalStorage<string | undefined>;
  return storage;
}

/** What errors call the running callback, or undefined in the program's own flow. */
export function currentCallback(): string | undefined {
  return storage?.getStore();
}

/** Runs `work`, and all that it starts, as the callback `title`; or, with none, as the program's own flow. */
export function asCallback<T>(title: string | undefined, work: () => T): T {
  return currentCallback() === title ? work() : load().run(title, work);
}

/** As `asCallback`, but from here on, so that a series of messages for one handler pays for only one change. */
export function enterCallback(title: string | undefined): void {
  if (currentCallback() !== title) load().enterWith(title);
}

/** For a callback that starts often: `runInAsyncScope` on this does what `asCallback` does, but allocates nothing. */
export function callbackScope(title: string | undefined): AsyncResource {
  return asCallback(title, () => new (require("node:async_hooks").AsyncResource)("PhylloCallback"));
}
