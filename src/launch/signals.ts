// Signals between a launcher and its PEs.
import type { PeProcess } from "./pe-process.ts";

/** Once a signal has ended the PEs, the launcher gets this long to pass on their output and tidy up. */
const LAST_ACTS_MS = 1200;

/** The status that a shell gives a process which this signal ended. */
export function signalStatus(name: NodeJS.Signals | number): number {
  return 128 + (require("node:os").constants.signals[name] ?? name);
}

/**
 * Treats `pes()` as part of this process: Ctrl-Z suspends them, `fg` resumes them, and a signal that asks the job to
 * end stops them. `end` is then told the status for that, and returns the job's, as it may have failed before.
 */
export function forwardSignals(pes: () => readonly PeProcess[], end: (status: number) => number): void {
  const signalAll = (name: NodeJS.Signals): void => {
    for (const pe of pes()) pe.signal(name);
  };
  const stopAll = async (name: NodeJS.Signals): Promise<void> => {
    const stopped = pes().map((pe) => pe.stop(name));
    const status = end(signalStatus(name));
    await Promise.all(stopped);
    // Output that nobody reads must not keep the launcher alive.
    setTimeout(() => process.exit(status), LAST_ACTS_MS);
  };
  const on = (name: NodeJS.Signals, handler: (name: NodeJS.Signals) => void): void => {
    // A program that became the launcher inside `init` has left handlers that are meant for its PEs.
    process.removeAllListeners(name).on(name, () => handler(name));
  };
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const) on(name, stopAll);
  for (const name of ["SIGUSR2", "SIGCONT"] as const) on(name, signalAll);
  on("SIGTSTP", () => {
    signalAll("SIGSTOP");
    process.kill(process.pid, "SIGSTOP");
  });
}
