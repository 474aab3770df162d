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

/** A flag as it was typed, and the value that was joined to it, as in `--trace=FILE` or `-n4`. */
function split(word: string): [typed: string, value?: string] {
  const equals = word.indexOf("=");
  if (equals > 0) return [word.slice(0, equals), word.slice(equals + 1)];
  return word[1] !== "-" && word[2] >= "0" && word[2] <= "9" ? [word.slice(0, 2), word.slice(2)] : [word];
}

function spellings({ flag, short }: Flag): string[] {
  // mpirun's spellings of -n.
  return [`--${flag}`, ...(short ? [`-${short}`] : []), ...(short === "n" ? ["-np", "--np"] : [])];
}

/** Not by `parseArgs`, as loading node:util would add a tenth to the time in which a job starts. */
export function parseFlags(args: readonly string[], flags: readonly Flag[]): CommandLine {
  const values: CommandLine["values"] = {};
  const rest = [...args];
  while (rest[0]?.startsWith("-") && rest[0] !== "-") {
    const [typed, joined] = split(rest.shift() as string);
    if (typed === "--") break;
    if (typed === "--help" || typed === "-h") return { help: true, values, rest: [] };
    const negated =
      joined === undefined && flags.find(({ type, flag }) => !type.placeholder && typed === `--no-${flag}`);
    const flag = negated || flags.find((known) => spellings(known).includes(typed));
    if (!flag) {
      const names = [...flags.map((known) => `--${known.flag}`), "--help"];
      throw usageError(`there is no flag ${typed}.${didYouMean(typed, names) || " --help lists them."}`);
    }
    if (flag.type.placeholder && joined === undefined && (rest.length === 0 || rest[0].startsWith("--"))) {
      throw usageError(`${typed} needs a value: ${flag.type.expected}`);
    }
    values[flag.flag] = joined ?? (flag.type.placeholder ? rest.shift() : String(!negated));
    parseSetting({ default: undefined, ...flag }, values[flag.flag], typed);
  }
  return { help: false, values, rest };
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

/** As in "-n, --pes N". */
export const usageOf = ({ short, flag, type }: Flag): string =>
  `${short ? `-${short}, ` : ""}--${flag} ${type.placeholder ?? ""}`.trim();

export function describeFlags(flags: readonly Flag[]): string {
  const lines = flags.map((flag) => {
    const fallback = defaultOf(flag);
    return `  ${usageOf(flag)}\n      ${flag.help}${fallback ? ` (default: ${fallback})` : ""}`;
  });
  return lines.join("\n");
}
