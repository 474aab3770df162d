// Which launcher started this process, by what it has left in the process's name and variables.
import { fs } from "../base/builtins.ts";
import { FIXED_RANK, isWorker } from "./parent.ts";

/** How the PEs of a launcher's job find each other. By "rendezvous", they meet at MASTER_ADDR with no help. */
export type Protocol = "own" | "pmi" | "pmix" | "rendezvous";

/** Something that starts the processes of a job. One that Phyllo cannot speak to has advice in place of a protocol. */
export type Launcher = { readonly name: string } & (
  | { readonly protocol: Protocol; readonly advice?: undefined }
  | { readonly protocol?: undefined; readonly advice: string }
);

type ForeignLauncher = Launcher & {
  /** It sets all of these, the first to a value that tells its processes apart. */
  readonly variables: readonly string[];
  /** Whether this process is one of its tasks, where the variables alone do not say. */
  readonly applies?: () => boolean;
};

/** Each holds a process's rank under some launcher that Phyllo cannot speak to. */
const OTHER_RANK_VARIABLES = [
  "PMI_RANK",
  "OMPI_COMM_WORLD_RANK",
  "MV2_COMM_WORLD_RANK",
  "MPIRUN_RANK",
  "MP_CHILD",
  "ALPS_APP_PE",
  "JSM_NAMESPACE_RANK",
];

/** The first that matches is used. */
const FOREIGN: readonly ForeignLauncher[] = [
  // These two are often a task of another launcher, whose variables their workers inherit.
  { name: "torchrun", variables: ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"], protocol: "rendezvous" },
  {
    name: "`horovodrun --gloo`",
    variables: ["HOROVOD_RANK"],
    advice: "Use `horovodrun --mpi`, or `phyllo run`.",
    applies: () => process.env.HOROVOD_SIZE !== "1" || process.env.HOROVOD_ELASTIC === "1",
  },
  { name: "PMI-1", variables: ["PMI_FD"], protocol: "pmi" },
  { name: "PMIx", variables: ["PMIX_RANK", "PMIX_NAMESPACE"], protocol: "pmix" },
  { name: "torchrun", variables: ["RANK", "WORLD_SIZE"], protocol: "rendezvous" },
  { name: "mpiexec", variables: ["PMI_PORT"], advice: "Leave out its -pmi-port flag." },
  {
    name: "Slurm's srun",
    variables: ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
    advice: "Use `srun --mpi=pmi2`.",
    applies: () => process.env.SLURM_STEP_NUM_TASKS !== "1",
  },
  {
    name: "Flux",
    variables: ["FLUX_TASK_RANK", "FLUX_JOB_SIZE"],
    advice: "Use `flux run -o pmi=simple`.",
    applies: () => process.env.FLUX_JOB_SIZE !== "1",
  },
  { name: "PALS", variables: ["PALS_RANKID"], advice: "Use `mpiexec --pmi=pmix`." },
  ...OTHER_RANK_VARIABLES.map((name) => ({
    name: `A launcher that sets ${name}`,
    variables: [name],
    advice: "Start the job with `srun --mpi=pmi2`, MPICH's mpiexec or Open MPI's mpirun.",
  })),
];

/**
 * Whether another launcher's `variable` was meant for an ancestor that has loaded Phyllo. Removing a variable from
 * `process.env` is not enough to hide it, as `Bun.spawn` hands on the environment that the process began with.
 */
function meantForAncestor(variable: string): boolean {
  const entry = `${variable}=${process.env[variable]}`;
  try {
    for (let pid = process.ppid; pid > 1; ) {
      const read = (file: string): string => fs().readFileSync(`/proc/${pid}/${file}`, "utf8");
      if (!read("environ").split("\0").includes(entry)) return false;
      if (/\/phyllo\.linux-.*\.node/.test(read("maps"))) return true;
      pid = Number(/^PPid:\s*(\d+)/m.exec(read("status"))?.[1]);
    }
  } catch {
    // Another user's process, such as Slurm's daemon, cannot be read and is no PE.
  }
  return false;
}

/** Kept, since joining a job hides its launcher's variables. */
let foreign: Launcher | undefined;

/** What started this process as one of a job's PEs, if anything did. */
export function detectLauncher(): Launcher | undefined {
  if (isWorker()) {
    const flags = "--min-np, --max-np, --reset-limit and the --discovery flags";
    const advice = `Use \`init\` from "phyllo/horovod" in an elastic job, or leave out ${flags}, which make it one.`;
    return { name: "An elastic `phyllo run`", advice };
  }
  if (FIXED_RANK) return { name: "phyllo run", protocol: "own" };
  foreign ??= FOREIGN.find(
    ({ variables, applies }) =>
      variables.every((name) => process.env[name]) && applies?.() !== false && !meantForAncestor(variables[0]),
  );
  return foreign;
}

/** An MPI program that a PE starts must not join the launcher's job under the PE's rank. */
export function hideLauncherVariables(): void {
  for (const name of ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"]) {
    delete process.env[name];
  }
}
