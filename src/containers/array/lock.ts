import type { Elements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { native } from "../../native/index.ts";
import { checkFunction } from "./checks.ts";
import type { View } from "./view.ts";

type Body = (local: Elements) => unknown;

/** The body runs as soon as the lock is granted, so the lock is never held across a turn of the event loop. */
export async function underLock(view: View, name: "read" | "write", body: Body): Promise<unknown> {
  const core = view.live;
  checkFunction(body, `the body of a ${name}`);
  if (body.constructor.name === "AsyncFunction") throw notSynchronous(name);
  const unlock = () => core.runtime.ended || native.arrayUnlock(core.id);
  const finish = () => {
    const { offset, length } = view.part();
    // After a flush, a scalar call on this array takes the slow path, which refuses it while the body runs.
    core.batcher.flush();
    core.bodies++;
    try {
      if (core.ended) throw core.ended;
      const result = body(core.storage.view(offset, length));
      if (!(result instanceof Promise)) return result;
      result.catch(() => {});
      throw notSynchronous(name);
    } finally {
      if (--core.bodies === 0 && !core.ended) core.storage.window.detachViews();
      unlock();
    }
  };
  return core.run({
    name,
    start: () => native.arrayLock(core.id, name === "write"),
    finish,
    withdraw: unlock,
  });
}

function notSynchronous(name: string): DistributedError {
  return new DistributedError("runtime", `the body of a ${name} must be synchronous: its lock ends when it returns`);
}
