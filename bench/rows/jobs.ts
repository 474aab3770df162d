// What a job costs before it does any work.
import assert from "node:assert/strict";
import { join } from "node:path";
import { Job } from "../harness/job.ts";
import { custom, launch, timeHere } from "../harness/ours.ts";
import { compile, peerObstacle, startOpenMpi } from "../harness/peers.ts";
import { MiB, type Row } from "../harness/row.ts";

const EMPTY = join(import.meta.dir, "../programs/empty.ts");
const IDLE = join(import.meta.dir, "../programs/idle.ts");

async function largestResident(job: Job): Promise<number> {
  const figures = [...(await job.finish()).matchAll(/resident=(\d+)/g)].map((match) => Number(match[1]));
  assert(figures.length > 0, "the job printed no figure");
  return Math.max(...figures);
}

export const jobRows: Row[] = [
  {
    name: "start-up",
    title: "start and finish an empty job",
    ours: custom("Phyllo", (options) => timeHere(() => launch(options, [EMPTY]).finish())),
    peer: {
      ...custom("mpirun", async (options) => {
        const binary = await compile("mpi", options);
        return timeHere(() => startOpenMpi("mpirun", options.pes, [binary]).finish());
      }),
      obstacle: (options) => peerObstacle(options, ["mpicc", "mpirun"]),
    },
    pace: "run",
    rounds: 15,
    target: { ratio: 0.35 },
  },
  {
    name: "idle-memory",
    title: "resident memory of an idle PE",
    ours: custom("Phyllo", (options) => largestResident(launch(options, [IDLE]))),
    peer: custom("bare Bun", () => largestResident(new Job([process.execPath, IDLE, "--bare"]))),
    unit: "memory",
    pace: "run",
    target: { excess: 25 * MiB },
  },
];
