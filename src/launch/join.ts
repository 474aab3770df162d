import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { type Settings, unknownVariables } from "../base/settings.ts";
import { alone, type Bootstrap, complain, exitOnUncaughtError } from "./bootstrap.ts";
import { isWorker } from "./elastic/protocol.ts";
import { LAUNCHER_FD, type Program } from "./pe-process.ts";
import { meantForAncestor, ownPlace } from "./place.ts";
import { PmiBootstrap } from "./pmi-bootstrap.ts";

/** Something that starts the processes of a job. */
export interface Launcher {
  readonly name: string;
  /** If Phyllo cannot speak to it, what to do instead. */
  readonly advice?: string;
  /** Called once in a process. The bootstrap serves one world after another. */
  connect(settings: Settings): Promise<Bootstrap>;
}

interface ForeignLauncher extends Launcher {
  /** It sets all of these, the first to a value that tells its processes apart. */
  readonly variables: readonly string[];
  /** Whether this process is one of its tasks, where the variables alone do not say. */
  readonly applies?: () => boolean;
}

/** A launcher that Phyllo cannot speak to. Going on would run N jobs of one PE. */
function unusable(name: string, variables: string[], advice: string): ForeignLauncher {
  const message = `${name} started this process without a service through which PEs can find each other. ${advice}`;
  return { name, variables, advice, connect: () => Promise.reject(new DistributedError("configuration", message)) };
}

function connectPmi(): Promise<Bootstrap> {
  const [fd, pe, size] = ["PMI_FD", "PMI_RANK", "PMI_SIZE"].map((name) => Number(process.env[name]));
  if (![fd, pe, size].every(Number.isInteger) || pe < 0 || pe >= size) {
    const given = ["PMI_FD", "PMI_RANK", "PMI_SIZE"].map((name) => `${name}=${process.env[name] ?? ""}`).join(", ");
    throw new DistributedError("configuration", `the launcher's variables give no place in a job: ${given}`);
  }
  return PmiBootstrap.connect({ fd, pe, size, ownLauncher: false });
}

async function connectPmix(): Promise<Bootstrap> {
  return new (await import("./pmix-bootstrap.ts")).PmixBootstrap();
}

async function connectRendezvous(settings: Settings): Promise<Bootstrap> {
  return (await import("./rendezvous/index.ts")).lastingRendezvous(settings);
}

/** The name of what sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and leaves the PEs to meet by themselves. */
export const TORCHRUN = "torchrun";

const USE_ANOTHER = "Start the job with `srun --mpi=pmi2`, MPICH's mpiexec or Open MPI's mpirun.";

/** The first that matches is used, so those that Phyllo speaks to come first. */
const FOREIGN: readonly ForeignLauncher[] = [
  // torchrun is often a task of another launcher, whose variables its workers inherit.
  { name: TORCHRUN, variables: ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"], connect: connectRendezvous },
  { name: "PMI-1", variables: ["PMI_FD"], connect: connectPmi },
  { name: "PMIx", variables: ["PMIX_RANK", "PMIX_NAMESPACE"], connect: connectPmix },
  { name: TORCHRUN, variables: ["RANK", "WORLD_SIZE"], connect: connectRendezvous },
  unusable("mpiexec", ["PMI_PORT"], "Leave out its -pmi-port flag."),
  {
    ...unusable("Slurm's srun", ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"], "Use `srun --mpi=pmi2`."),
    applies: () => process.env.SLURM_STEP_NUM_TASKS !== "1",
  },
  unusable("PALS", ["PALS_RANKID"], "Use `mpiexec --pmi=pmix`."),
  ...["PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "ALPS_APP_PE", "JSM_NAMESPACE_RANK"].map((variable) =>
    unusable(`A launcher that sets ${variable}`, [variable], USE_ANOTHER),
  ),
];

const LAUNCHER_VARIABLES = /^(PMI_(FD|RANK|SIZE|PORT)|PMIX_RANK|OMPI_COMM_WORLD_RANK)$/;

/** Bun's flags and the arguments may be relative to where the program began. */
const START_DIRECTORY = process.cwd();

let launcher: Launcher | undefined;
let connection: Promise<Bootstrap> | undefined;

/** What started this process as one of a job's PEs, if anything did. */
export function detectLauncher(): Launcher | undefined {
  if (isWorker()) return unusable("An elastic `phyllo run`", [], 'Use `init` from "phyllo/horovod" in an elastic job.');
  const place = ownPlace();
  if (place) {
    return {
      name: "phyllo run",
      connect: () => PmiBootstrap.connect({ ...place, fd: LAUNCHER_FD, ownLauncher: true }),
    };
  }
  launcher ??= FOREIGN.find(
    ({ variables, applies }) =>
      variables.every((name) => process.env[name]) && applies?.() !== false && !meantForAncestor(variables[0]),
  );
  return launcher;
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
  return { args, env: process.env, cwd: START_DIRECTORY };
}

export async function becomeLauncher(settings: Settings, options?: { elastic: boolean }): Promise<never> {
  const { launch } = await import("./job.ts");
  const status = await launch(thisProgram(), settings, options);
  // The program's exit handlers have run in its PEs.
  process.removeAllListeners("exit");
  process.exit(status);
}

/** Joins the launcher's job. With no launcher and `settings.pes` above 1, becomes one and never resolves. */
export async function joinJob(settings: Settings): Promise<Bootstrap> {
  if (!Bun.isMainThread)
    throw new DistributedError("configuration", "only the main thread can join a job, not a Worker");
  const found = detectLauncher();
  if (!found && settings.pes > 1) return becomeLauncher(settings);
  exitOnUncaughtError();
  connection ??= (found?.connect(settings) ?? Promise.resolve(alone)).then((bootstrap) => {
    // An MPI program that a PE starts must not take the PE's place.
    for (const name of Object.keys(process.env)) if (LAUNCHER_VARIABLES.test(name)) delete process.env[name];
    if (bootstrap.pe === 0) for (const name of unknownVariables()) complain(`${name} is not a setting, and is ignored`);
    return bootstrap;
  });
  return connection;
}
