import type { Elements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { native } from "../../native/index.ts";
import { checkFunction } from "./checks.ts";
import type { View } from "./view.ts";

type Body = (local: Elements) => unknown;

/** The body runs in the very step that is granted the lock, so the lock is never held while it waits for a turn. */
export async function underLock(view: View, name: "read" | "write", body: Body): Promise<unknown> {
  const core = view.live;
  checkFunction(body, `the body of a ${name}`);
  if (body.constructor.name === "AsyncFunction") throw notSynchronous(name);
  const unlock = () => core.runtime.ended || native.arrayUnlock(core.id);
  const finish = () => {
    const { offset, length } = view.part();
    // An empty stage sends the body's own calls on the array the slow way, which refuses them.
    core.stage.flush();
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
  return core.operations.run({
    name,
    start: () => native.arrayLock(core.id, name === "write"),
    finish,
    withdraw: unlock,
  });
}

function notSynchronous(name: string): DistributedError {
  return new DistributedError("runtime", `the body of a ${name} must be synchronous: its lock ends when it returns`);
}
