// Shutting down a world that the program has left open.
import { DistributedError } from "../base/errors.ts";
import { complain } from "../bootstrap/exit.ts";
import { keepDisposedHandles } from "../messages/object-table.ts";
import { asCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { Termination } from "./termination.ts";

/** While the main module runs, the event loop is kept alive: it may await what only a handler will resolve. */
let mainModule: "unknown" | "running" | "finished" = "unknown";
let heldOpen: Runtime | undefined;

function holdWhileMainRuns(runtime: Runtime): void {
  if (mainModule === "finished") return;
  if (mainModule === "unknown") import(Bun.main).then(mainFinished, mainFinished);
  mainModule = "running";
  heldOpen = runtime;
  runtime.hold(1);
  runtime.onEnd(() => {
    heldOpen = undefined;
  });
}

function mainFinished(): void {
  mainModule = "finished";
  if (!heldOpen) return;
  keepDisposedHandles();
  heldOpen.hold(-1);
}

/**
 * Shuts the world down once the program has nothing left to do. `notice` is the error text for later calls. Returns
 * the function to call as any shutdown begins.
 */
export function shutDownAtExit(world: TeamContext, shutdown: (notice: string) => Promise<void>): () => void {
  const { runtime } = world;
  const failed = (error: unknown): void => {
    // The job may report another PE's error, which says only that this PE ended. So say here why it did.
    if (error instanceof DistributedError && error.kind === "parallelism") {
      complain(`PE ${runtime.pe} had nothing left to do, and so ended`);
    }
    runtime.fatal("the program had nothing left to do, but could not shut down", error);
  };
  const finish = () => {
    process.off("beforeExit", onIdle);
    asCallback(undefined, () => shutdown("the world has been shut down, as the program had nothing left to do")).catch(
      failed,
    );
  };
  const termination = new Termination(world, finish);
  // With no handler, nothing that a peer does can wake this PE.
  const onIdle = () => (runtime.handlersDefined === 0 ? finish() : termination.idle());
  holdWhileMainRuns(runtime);
  process.on("beforeExit", onIdle);
  runtime.onEnd(() => process.off("beforeExit", onIdle));
  return () => termination.stop();
}
