import { parseSetting } from "../base/settings.ts";
import { SETTINGS } from "../base/settings-table.ts";
import { MAX_TIMER_MS } from "../base/timers.ts";

/** Checks the option `timeoutMs`, which may be Infinity, and caps it at the longest delay that a timer accepts. */
export function timeLimit(timeoutMs: number): number {
  return Math.min(parseSetting(SETTINGS.timeoutMs, timeoutMs, "timeoutMs"), MAX_TIMER_MS);
}
