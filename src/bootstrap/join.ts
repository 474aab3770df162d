// How `init` finds its job: it joins the launcher that started this process, or turns this process into one.
import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { PACKAGE_ROOT } from "../base/package.ts";
import { type Settings, unknownVariables } from "../base/settings.ts";
import { alone, Bootstrap } from "./bootstrap.ts";
import { detectLauncher, hideLauncherVariables, type Launcher, type Protocol } from "./detect.ts";
import { complain, exitOnUncaughtError } from "./exit.ts";
import { OWN_ENTRY } from "./identity.ts";
import { type Launch, type Program, refuseTlsFiles } from "./launch.ts";
import { joinFixedJob } from "./launcher-link.ts";
import { FIXED_RANK } from "./parent.ts";
import { connectPmi } from "./pmi-store.ts";

const CONNECT: Record<Protocol, (settings: Settings) => Promise<Bootstrap>> = {
  own: async () => joinFixedJob(FIXED_RANK as NonNullable<typeof FIXED_RANK>),
  pmi: async () => new Bootstrap(await connectPmi()),
  pmix: async () => new Bootstrap(new (await import("./pmix-store.ts")).PmixStore()),
  rendezvous: async (settings) => (await import("./rendezvous/index.ts")).rendezvous({}, settings, "process"),
};

/** Bun's flags and the arguments may be relative to where the program began. */
const START_DIRECTORY = process.cwd();

/** Made once in a process. It serves one world after another. */
let connection: Promise<Bootstrap> | undefined;

/** A launcher that sets RANK and is itself a task of srun or mpirun hands that task's one PMI rank to all its workers. */
function checkNesting({ name }: Launcher, { size }: Bootstrap): void {
  const { RANK, WORLD_SIZE } = process.env;
  if (!RANK || !(Number(WORLD_SIZE) > size)) return;
  const problem = `WORLD_SIZE is ${WORLD_SIZE}, but the launcher's job (${name}) has ${size} process(es)`;
  const advice = "To meet at MASTER_ADDR, unset PMI_FD and PMIX_RANK, as `srun --mpi=none` does. Otherwise unset RANK.";
  throw new DistributedError("configuration", `${problem}. ${advice}`);
}

async function connect(launcher: Launcher | undefined, settings: Settings): Promise<Bootstrap> {
  if (launcher?.advice) {
    // Going on would run N jobs of one PE.
    const problem = `${launcher.name} started this process without a service through which PEs can find each other`;
    throw new DistributedError("configuration", `${problem}. ${launcher.advice}`);
  }
  const bootstrap = launcher?.protocol ? await CONNECT[launcher.protocol](settings) : alone;
  if (launcher?.protocol === "pmi" || launcher?.protocol === "pmix") checkNesting(launcher, bootstrap);
  hideLauncherVariables();
  if (bootstrap.pe === 0) for (const name of unknownVariables()) complain(`${name} is not a setting, and is ignored`);
  return bootstrap;
}

/** This process's own command line, which `process.argv` gives only in part. */
function thisProgram(): Program {
  if (Bun.main.endsWith("/[stdin]")) {
    throw new DistributedError("configuration", "a program read from standard input cannot restart as several PEs");
  }
  const args = fs().readFileSync("/proc/self/cmdline", "utf8").split("\0").slice(1, -1);
  // Bun has obeyed its --cwd already.
  const flag = process.execArgv.find((word) => /^--cwd(=|$)/.test(word));
  if (flag) args.splice(args.indexOf(flag), flag === "--cwd" ? 2 : 1);
  return { args, entry: OWN_ENTRY, env: process.env, cwd: START_DIRECTORY };
}

/**
 * Starts this program again as the PEs of a job, and exits with that job's status. The launcher is a program of its
 * own, built on this folder, so it is started through its entry point and never imported.
 */
export async function becomeLauncher(settings: Settings): Promise<never> {
  const { launch } = require(`${PACKAGE_ROOT}/entry/launcher.cjs`) as { launch: Launch };
  const status = await launch(thisProgram(), settings);
  // The program's exit handlers have run in its PEs.
  process.removeAllListeners("exit");
  process.exit(status);
}

/** Joins a fixed job. With no launcher and `settings.pes` above 1, becomes the launcher and never resolves. */
export async function joinJob(settings: Settings): Promise<Bootstrap> {
  if (!Bun.isMainThread) {
    throw new DistributedError("configuration", "only the main thread can join a job, not a Worker");
  }
  refuseTlsFiles(settings);
  const launcher = detectLauncher();
  if (!launcher && settings.pes > 1) return becomeLauncher(settings);
  exitOnUncaughtError();
  connection ??= connect(launcher, settings);
  const bootstrap = await connection;
  bootstrap.limits = settings;
  return bootstrap;
}
