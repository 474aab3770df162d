// The sides of a comparison that run the C programs in peers/. All their traffic stays on this host.
import { existsSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { join } from "node:path";
import { Job, lineReader } from "./job.ts";
import type { Options, Session, Side } from "./row.ts";

const COMPILERS = { mpi: ["mpicc"], shmem: ["oshcc"], fabric: ["cc", "-lfabric"] };
type Program = keyof typeof COMPILERS;

/** Open MPI and UCX would otherwise listen on every interface. */
const OPEN_MPI = {
  OMPI_ALLOW_RUN_AS_ROOT: "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1",
  OMPI_MCA_oob_tcp_if_include: "lo",
  OMPI_MCA_btl_tcp_if_include: "lo",
  OMPI_MCA_pml: "ob1",
  OMPI_MCA_btl: "self,vader",
  OMPI_MCA_osc: "^ucx",
  UCX_TLS: "self,sm",
};
const OVER_TCP = { OMPI_MCA_btl: "self,tcp" };
/** Debian's OpenSHMEM crashes at exit with its memory patcher on. */
const OPEN_SHMEM = { OMPI_MCA_memory: "^patcher" };

/** Prefers Open MPI's own name for a tool: if MPICH is installed too, Debian's plain name may be MPICH's. */
const toolNamed = (name: string) => Bun.which(`${name}.openmpi`) ?? name;

/** The reason, if any, why another library's side cannot run or would not be comparable. */
export function peerObstacle(options: Options, tools: string[], overTcp = false): string | undefined {
  if (!options.peers) return "--no-peers";
  if (options.launcher) return "peers do not run under --launcher";
  if (overTcp && (options.provider || options.domain)) return "it runs only over TCP on loopback";
  const missing = tools.find((tool) => !Bun.which(tool));
  return missing && `${missing} is not installed`;
}

export async function compile(program: Program, { scratch }: Options): Promise<string> {
  const binary = join(scratch, program);
  if (!existsSync(binary)) {
    const [compiler, ...libraries] = COMPILERS[program];
    const source = join(import.meta.dir, `../peers/${program}.c`);
    await new Job([toolNamed(compiler), "-O3", "-march=native", "-o", binary, source, ...libraries]).finish();
  }
  return binary;
}

export function startOpenMpi(launcher: "mpirun" | "oshrun", pes: number, program: string[], env = {}): Job {
  const settings = { ...OPEN_MPI, ...(launcher === "oshrun" && OPEN_SHMEM), ...env };
  return new Job([toolNamed(launcher), "-n", `${pes}`, "--oversubscribe", ...program], settings);
}

/** `kernel` names one in peers/mpi.c. */
export function mpi(kernel: string, { overTcp = false } = {}): Side {
  return {
    label: overTcp ? "Open MPI, TCP" : "Open MPI",
    obstacle: (options) => peerObstacle(options, ["mpicc", "mpirun"], overTcp),
    open: (options) =>
      serve("mpi", kernel, options, (program) => startOpenMpi("mpirun", options.pes, program, overTcp ? OVER_TCP : {})),
  };
}

/** `kernel` names one in peers/shmem.c. */
export function shmem(kernel: string): Side {
  return {
    label: "OpenSHMEM",
    obstacle: (options) => peerObstacle(options, ["oshcc", "oshrun"]),
    open: (options) => serve("shmem", kernel, options, (program) => startOpenMpi("oshrun", options.pes, program)),
  };
}

/** `kernel` names one in peers/fabric.c. */
export function libfabric(kernel: string): Side {
  const hasHeaders = () => Bun.spawnSync(["cc", "-E", "-include", "rdma/fabric.h", "-xc", "/dev/null"]).success;
  return {
    label: "libfabric from C",
    obstacle: (options) =>
      peerObstacle(options, ["cc"], true) ?? (hasHeaders() ? undefined : "libfabric's headers are not installed"),
    open: (options) => serve("fabric", kernel, { ...options, pes: 2 }, (program) => new Job(program)),
  };
}

/** Starts a C program, and asks it for samples by the protocol that peers/peer.h describes. */
async function serve(
  program: Program,
  kernel: string,
  options: Options,
  start: (command: string[]) => Job,
): Promise<Session> {
  const binary = await compile(program, options);
  const path = join(options.scratch, "driver.sock");
  const sockets: Socket[] = [];
  const { promise: connected, resolve } = Promise.withResolvers<true>();
  const server = createServer((socket) => {
    // A socket fails when its process dies, and `job` reports that with more detail.
    socket.on("error", () => socket.destroy());
    if (sockets.push(socket) === options.pes) resolve(true);
  }).listen(path);
  const job = start([binary, path]);
  await job.waitFor(connected).finally(() => server.close());
  const readers = sockets.map(lineReader);
  return {
    async sample(size, count) {
      for (const socket of sockets) socket.write(`${kernel} ${size} ${count}\n`);
      const answers = await Promise.all(readers.map((nextLine) => job.waitFor(nextLine())));
      return Math.max(...answers.map(Number));
    },
    async close() {
      for (const socket of sockets) socket.end();
      await job.finish();
    },
  };
}
