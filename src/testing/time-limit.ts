import { parseSetting } from "../base/settings.ts";
import { SETTINGS } from "../base/settings-table.ts";
import { MAX_TIMER_MS } from "../base/timers.ts";

/** Checks an option `timeoutMs`, which may be Infinity, and gives what a timer can take. */
export function timeLimit(timeoutMs: number): number {
  return Math.min(parseSetting(SETTINGS.timeoutMs, timeoutMs, "timeoutMs"), MAX_TIMER_MS);
}
