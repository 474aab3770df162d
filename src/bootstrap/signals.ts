// The signals that a launcher passes on, and which of them a process ignores or handles.
import { native } from "../native/index.ts";
import { HANDOVER } from "./parent.ts";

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

/** A process with no handler survives these. */
export const HARMLESS_SIGNALS: readonly Signal[] = ["SIGTSTP", "SIGURG", "SIGWINCH"];

const signalsIn = (mask: number): Signal[] => SIGNALS.filter((name) => (mask >>> (NUMBERS[name] - 1)) & 1);

const atLoad = native.signalMasks();

/** Those that this process inherited as ignored, as under `nohup`. They are read now, as a listener would hide one. */
export const IGNORED_SIGNALS: readonly Signal[] = signalsIn(atLoad.ignored);

if (HANDOVER) {
  const nothing = (): void => {};
  // A listener that does nothing is the only way to ignore a signal in JavaScript.
  for (const name of HANDOVER.ignored) process.on(name, nothing);
  // Bun has handlers of its own if standard input is a terminal, and the launcher would take them for the program's.
  // Removing a signal's last listener restores its default action. The launcher resets the terminal in their place.
  for (const name of signalsIn(atLoad.handled))
    if (!process.listenerCount(name)) process.on(name, nothing).off(name, nothing);
}

export const handledSignals = (pid: number): Signal[] => signalsIn(native.signalMasks(pid).handled);

/** The status that a shell gives a process which this signal ended. */
export function signalStatus(signal: string | number): number {
  return 128 + (require("node:os").constants.signals[signal] ?? signal);
}
