// Shutting down a world that the program has left open.
import { DistributedError } from "../base/errors.ts";
import { complain } from "../launch/exit.ts";
import type { Runtime } from "../runtime/runtime.ts";

/** A main module that awaits what only a handler will resolve has not ended, though nothing else holds the event loop. */
let mainModule: "unknown" | "running" | "finished" = "unknown";
let heldOpen: Runtime | undefined;

/** Does not kick the pump, which would spin for nothing. */
function hold(runtime: Runtime, change: 1 | -1): void {
  runtime.holds += change;
  runtime.stalls.keepAlive(runtime.waiting || runtime.holds > 0);
}

function holdWhileMainRuns(runtime: Runtime): void {
  if (mainModule === "finished") return;
  if (mainModule === "unknown") import(Bun.main).then(mainFinished, mainFinished);
  mainModule = "running";
  heldOpen = runtime;
  hold(runtime, 1);
  runtime.onEnd(() => {
    heldOpen = undefined;
  });
}

function mainFinished(): void {
  mainModule = "finished";
  if (heldOpen) hold(heldOpen, -1);
}

const ADVICE = "A function that waits for a handler must be awaited at the top level, as in `await main()`.";

/** Shuts the world down once the program has nothing left to do. `shutdown` takes what later calls are to say. */
export function shutDownAtExit(runtime: Runtime, shutdown: (notice: string) => Promise<void>): void {
  const failed = (error: unknown): void => {
    // The others' errors say only that this PE ended, and one of those may be the job's last word.
    if (error instanceof DistributedError && error.kind === "parallelism") {
      complain(`PE ${runtime.pe} had nothing left to do, and so ended. ${ADVICE}`);
    }
    runtime.fatal("the program had nothing left to do, but could not shut down", error);
  };
  const onIdle = () =>
    void shutdown(`the world has been shut down, as the program had nothing left to do. ${ADVICE}`).catch(failed);
  holdWhileMainRuns(runtime);
  process.once("beforeExit", onIdle);
  runtime.onEnd(() => process.off("beforeExit", onIdle));
}
