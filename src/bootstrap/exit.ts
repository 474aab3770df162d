// How a PE ends: its last message, its status, and uncaught errors.
import { fs } from "../base/builtins.ts";

/** Writes one line to standard error before it returns, so that it can be a process's last act. */
export function complain(message: string): void {
  try {
    fs().writeSync(2, `phyllo: ${message}\n`);
  } catch {
    // Nobody is reading, and there is nowhere else to say so.
  }
}

/** The status that reports a failure. A shell sees only the low byte, and must not see 0. */
export function failureStatus(exitCode: number): number {
  return exitCode & 0xff || 1;
}

/** What completes "PE 3 ...", once an uncaught error is ending this process. */
let thrown: string | undefined;
let guarded = false;

/** An unhandled rejection that one of these accepts is expected, and does not end the process. */
export const toleratedRejections = new Set<(reason: unknown) => boolean>();

/**
 * While a top-level await is pending, Bun prints an uncaught error and carries on, which could leave every other PE
 * waiting for ever. From this call on, such an error ends the process, unless the program has a handler of its own.
 */
export function exitOnUncaughtError(): void {
  if (guarded) return;
  guarded = true;
  for (const event of ["uncaughtException", "unhandledRejection"]) {
    // Prepended, so that it still counts a listener that was added with `once`.
    process.prependListener(event, (error: unknown) => {
      if (process.listenerCount(event) > 1) return;
      if (event === "unhandledRejection" && toleratedRejections.values().some((accepts) => accepts(error))) return;
      thrown = `threw ${error instanceof Error ? `${error.name}: ${error.message}` : Bun.inspect(error)}`;
      console.error(error);
      process.exit(1);
    });
  }
}

/**
 * Calls `report` as this process exits, with what would complete "PE 3 ..." if the exit is a failure: an uncaught
 * error, or an exit before the job had finished.
 */
export function watchExit(report: (cause: string, exitCode: number) => void): void {
  exitOnUncaughtError();
  process.on("exit", (code) => {
    const early = "exited with status 0 before the job had finished. Await world.shutdown() before process.exit().";
    report(thrown ?? (code === 0 ? early : `exited with status ${code}`), failureStatus(code));
  });
}
