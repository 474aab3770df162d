// Which signals a process ignores or handles, as Linux reports it.
import { fs } from "../base/builtins.ts";

/** The signals that a launcher passes on, with their numbers on Linux. */
const NUMBERS = {
  SIGHUP: 1,
  SIGINT: 2,
  SIGQUIT: 3,
  SIGUSR1: 10,
  SIGUSR2: 12,
  SIGALRM: 14,
  SIGTERM: 15,
  SIGTSTP: 20,
  SIGURG: 23,
  SIGXCPU: 24,
  SIGWINCH: 28,
} as const;

export type Signal = keyof typeof NUMBERS;
export const SIGNALS = Object.keys(NUMBERS) as Signal[];

function signalsIn(status: string, field: "SigIgn" | "SigCgt"): Signal[] {
  const mask = BigInt(`0x${new RegExp(`^${field}:\\s*(\\w+)`, "m").exec(status)?.[1]}`);
  return SIGNALS.filter((name) => (mask >> BigInt(NUMBERS[name] - 1)) & 1n);
}

export function handlesSignal(pid: number, name: Signal): boolean {
  try {
    return signalsIn(fs().readFileSync(`/proc/${pid}/status`, "utf8"), "SigCgt").includes(name);
  } catch {
    // It has just exited.
    return false;
  }
}

let ignored: Signal[] | undefined;

/** A listener overwrites what its signal inherited, so a process that may become a launcher looks before the first. */
export function rememberIgnoredSignals(): void {
  process.on("newListener", (event) => {
    if (Object.hasOwn(NUMBERS, event)) ignored ??= signalsIn(fs().readFileSync("/proc/self/status", "utf8"), "SigIgn");
  });
}

/** The signals that this process inherited as ignored, as under `nohup`. It spares a job's start the load of node:fs. */
export async function ignoredSignals(): Promise<Signal[]> {
  ignored ??= signalsIn(await Bun.file("/proc/self/status").text(), "SigIgn");
  return ignored;
}
