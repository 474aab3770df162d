import { resolveSettings } from "../base/settings.ts";
import { detectLauncher } from "../bootstrap/detect.ts";
import { complain } from "../bootstrap/exit.ts";
import { describeFlags, environmentWith, parseFlags, SETTING_FLAGS, usageError } from "./flags.ts";

const NOT_FOUND = 127;
const EXAMPLE = "`phyllo run -n 4 app.ts`";

const help = (): string => `Usage: phyllo run [flags] PROGRAM [arguments]

Runs PROGRAM as several PEs on this host. Standard input goes to PE 0.

${describeFlags(SETTING_FLAGS)}

-np is the same as -n. Each flag has a variable, such as PHYLLO_HEAP_SIZE for --heap-size.
A SIZE is written as 4GiB, and a TIME as 500ms, 30s or never.`;

/** Bun would take any other word for a script of package.json or a command, which would not join the job. */
function findProgram(name: string): string | undefined {
  try {
    return Bun.resolveSync(name.startsWith("/") ? name : `./${name}`, process.cwd());
  } catch {
    return undefined;
  }
}

export async function main(args: string[]): Promise<number> {
  const line = parseFlags(args, SETTING_FLAGS);
  if (line.help) {
    console.log(help());
    return 0;
  }
  const [name, ...rest] = line.rest;
  if (name === undefined) throw usageError(`run needs a program, as in ${EXAMPLE}`);
  const env = environmentWith(line.values);
  const settings = resolveSettings({}, env);
  const outer = env.PHYLLO_PES ? undefined : detectLauncher();
  if (outer) {
    const advice = `Have it start \`bun ${name}\` itself, or pass -n to run a separate job in each of its tasks.`;
    throw usageError(`this process is a task of another launcher (${outer.name}). ${advice}`);
  }
  const file = findProgram(name);
  if (!file) {
    complain(`there is no file ${name}. The first word after the flags is the program, as in ${EXAMPLE}.`);
    return NOT_FOUND;
  }
  const misplaced = env.PHYLLO_PES ? undefined : rest.find((word) => /^(-np?\d*|--pes(=.*)?)$/.test(word));
  if (misplaced) {
    complain(`starting one PE, as ${misplaced} after the program is the program's own. For more: ${EXAMPLE}`);
  }
  // Not before, as the launcher loads the addon, which `phyllo doctor` and `--help` must do without.
  const { launch } = require("../launcher/index.ts") as typeof import("../launcher/index.ts");
  // Bun drops one "--" after the file, so the program gets `rest` as it is.
  return launch({ args: [...process.execArgv, file, "--", ...rest], entry: { file, args: rest }, env }, settings);
}
