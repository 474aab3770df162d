import { DistributedError } from "./errors.ts";
import { show } from "./format.ts";
import { checkOptions } from "./options.ts";
import {
  type InitOptions,
  SETTING_ENTRIES,
  SETTINGS,
  type Setting,
  type Settings,
  variableOf,
} from "./settings-table.ts";
import { closest } from "./suggest.ts";

export type { InitOptions, Settings };

export type Environment = Record<string, string | undefined>;

/** The least time-out for the start. Processes start unevenly, so one that suits a running job may be too short. */
const SHORTEST_START_MS = 5000;

const VARIABLES = SETTING_ENTRIES.map(([, setting]) => variableOf(setting));
const OPTIONS = SETTING_ENTRIES.filter(([, setting]) => !setting.only).map(([name]) => name as keyof InitOptions);

/** `source` is what the user wrote to give the value: the flag, the variable or the option. */
export function parseSetting<T>(setting: Setting<T>, given: unknown, source: string): T {
  const value = setting.type.parse(given);
  if (value !== undefined) return value;
  const actual = setting.only === "variable" ? "" : `, but is ${show(given)}`;
  throw new DistributedError("configuration", `${source} must be ${setting.type.expected}${actual}`);
}

/** The PHYLLO_* variables that are no setting, apart from PHYLLO_TEST_*, which belong to `phyllo/testing`. */
export function unknownVariables(env: Environment = process.env): string[] {
  return Object.keys(env).filter((name) => /^PHYLLO_(?!TEST_)/.test(name) && env[name] && !VARIABLES.includes(name));
}

/** Refuses only near misses. Other PHYLLO_* variables may be someone else's: Kubernetes names some after services. */
function checkVariables(env: Environment): void {
  for (const name of unknownVariables(env)) {
    const meant = closest(name, VARIABLES);
    if (meant) throw new DistributedError("configuration", `${name} is not a setting. Did you mean ${meant}?`);
  }
}

/**
 * A variable overrides an option, which overrides the default. `phyllo run` hands its flags on as variables, so they
 * override both. An empty variable counts as unset.
 */
export function resolveSettings(options: InitOptions = {}, env: Environment = process.env): Settings {
  checkOptions("init", options, OPTIONS);
  checkVariables(env);
  const entries = SETTING_ENTRIES.map(([name, setting]) => {
    const option = (options as Record<string, unknown>)[name];
    const chosen = option === undefined ? setting.default : parseSetting(setting, option, `init's option ${name}`);
    const variable = variableOf(setting);
    return [name, env[variable] ? parseSetting(setting, env[variable], variable) : chosen];
  });
  const settings = Object.fromEntries(entries);
  const limited = options.timeoutMs !== undefined || env[variableOf(SETTINGS.timeoutMs)];
  return { ...settings, startTimeoutMs: limited ? Math.max(settings.timeoutMs, SHORTEST_START_MS) : undefined };
}
