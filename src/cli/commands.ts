import type { DistributedError } from "../base/errors.ts";
import { PACKAGE_ROOT } from "../base/package.ts";
import { didYouMean } from "../base/suggest.ts";
import { complain } from "../bootstrap/exit.ts";
import * as run from "./run.ts";

interface Command {
  readonly summary: string;
  /** `main` resolves to the exit status. */
  load(): Promise<{ main(args: string[]): Promise<number> }>;
}

/** By a path that the bundler does not follow, since every job would pay for a larger bundle. */
const fromSource = (file: string) => import(`${PACKAGE_ROOT}/${file}`);

const COMMANDS: Record<string, Command> = {
  run: { summary: "Run a program as several PEs on this host", load: async () => run },
  doctor: { summary: "Check this host, and say how to fix what is wrong", load: () => fromSource("src/cli/doctor.ts") },
  bench: { summary: "Time Phyllo beside MPI and OpenSHMEM", load: () => fromSource("bench/main.ts") },
};

const USAGE_ERROR = 2;

const help = (): string => `Usage: phyllo COMMAND [flags]

${Object.entries(COMMANDS)
  .map(([name, { summary }]) => `  ${name.padEnd(8)}${summary}`)
  .join("\n")}

\`phyllo COMMAND --help\` lists a command's flags, and \`phyllo --version\` prints the version.`;

async function dispatch([name, ...args]: string[]): Promise<number> {
  if (name === undefined) {
    console.error(help());
    return USAGE_ERROR;
  }
  if (Object.hasOwn(COMMANDS, name)) return (await COMMANDS[name].load()).main(args);
  if (name === "help" && args.length > 0) return dispatch([args[0], "--help"]);
  if (["help", "--help", "-h"].includes(name)) console.log(help());
  else if (["--version", "-v", "-V"].includes(name)) console.log((await fromSource("package.json")).version);
  else {
    const hint = didYouMean(name, [...Object.keys(COMMANDS), "--help", "--version"]);
    complain(`there is no command ${name}.${hint || " To start a job: `phyllo run -n 4 app.ts`."}`);
    return USAGE_ERROR;
  }
  return 0;
}

/** Runs `phyllo` with this process's arguments, and exits. */
export async function main(): Promise<never> {
  try {
    process.exit(await dispatch(process.argv.slice(2)));
  } catch (error) {
    // By name, as a command from the source has a class of its own.
    const { name, message, kind } = error as DistributedError;
    if (name !== "DistributedError") throw error;
    complain(message);
    process.exit(kind === "configuration" ? USAGE_ERROR : 1);
  }
}
