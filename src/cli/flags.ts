import { parseArgs } from "node:util";
import { DistributedError } from "../base/errors.ts";
import { type Environment, parseSetting } from "../base/settings.ts";
import { SETTING_ENTRIES, type Setting, variableOf } from "../base/settings-table.ts";
import { didYouMean } from "../base/suggest.ts";

/** A flag of a command. One whose type has no placeholder is a switch. */
export type Flag = Pick<Setting, "type" | "flag" | "short" | "help"> & { readonly default?: unknown };

export const SETTING_FLAGS: readonly Setting[] = SETTING_ENTRIES.map(([, setting]) => setting).filter(
  (setting) => setting.only !== "variable",
);

/** A mistake on the command line, which ends `phyllo` with status 2. */
export const usageError = (message: string): DistributedError => new DistributedError("configuration", message);

export interface CommandLine {
  readonly help: boolean;
  /** Each flag given, by its long name: valid text, and "true" or "false" for `--stats` or `--no-stats`. */
  readonly values: Record<string, string | undefined>;
  /** The first word that is not a flag, and all after it. */
  readonly rest: string[];
}

export function parseFlags(args: readonly string[], flags: readonly Flag[]): CommandLine {
  const options = Object.fromEntries(
    flags.map(({ flag, short, type }) => [
      flag,
      { type: type.placeholder ? ("string" as const) : ("boolean" as const), ...(short && { short }) },
    ]),
  );
  // mpirun's spellings of -n.
  const words = args.map((word) => (/^--?np$/.test(word) ? "-n" : word));
  const values: CommandLine["values"] = {};
  for (const token of parseArgs({ args: words, options, strict: false, tokens: true }).tokens) {
    if (token.kind === "positional") return { help: false, values, rest: args.slice(token.index) };
    if (token.kind !== "option") continue;
    if (token.name === "help" || token.name === "h") return { help: true, values, rest: [] };
    const typed = args[token.index].split("=")[0];
    const negated = flags.find((known) => !known.type.placeholder && `no-${known.flag}` === token.name);
    const flag = negated ?? flags.find((known) => known.flag === token.name);
    if (!flag) {
      const names = [...flags.map((known) => `--${known.flag}`), "--help"];
      throw usageError(`there is no flag ${typed}.${didYouMean(typed, names) || " --help lists them."}`);
    }
    if (flag.type.placeholder && (token.value === undefined || token.value.startsWith("--"))) {
      throw usageError(`${typed} needs a value: ${flag.type.expected}`);
    }
    values[flag.flag] = negated ? "false" : (token.value ?? "true");
    parseSetting({ default: undefined, ...flag }, values[flag.flag], typed.startsWith("--") ? typed : token.rawName);
  }
  return { help: false, values, rest: [] };
}

/** This process's environment, with the settings among `values` in their variables. */
export function environmentWith(values: CommandLine["values"]): Environment {
  const given = SETTING_FLAGS.filter(({ flag }) => flag in values);
  return { ...process.env, ...Object.fromEntries(given.map((setting) => [variableOf(setting), values[setting.flag]])) };
}

/** A default as the user would write it, or undefined if there is none to speak of. */
export function defaultOf({ type, default: value }: Flag): string | undefined {
  if (value === undefined || value === false) return undefined;
  if (type.placeholder !== "TIME") return String(value);
  return value === Infinity ? "never" : `${(value as number) / 1000}s`;
}

export function describeFlags(flags: readonly Flag[]): string {
  const lines = flags.map((flag) => {
    const usage = `${flag.short ? `-${flag.short}, ` : ""}--${flag.flag} ${flag.type.placeholder ?? ""}`.trim();
    const fallback = defaultOf(flag);
    return `  ${usage}\n      ${flag.help}${fallback ? ` (default: ${fallback})` : ""}`;
  });
  return lines.join("\n");
}
