// The Horovod timeline: a process for each rank on rank 0's host, and a track for each tensor.
import { hostname } from "node:os";
import { DistributedError } from "../base/errors.ts";
import { createTrace, finishTrace, type TraceArgs, TraceWriter } from "../base/trace-writer.ts";
import type { Team } from "../collectives/team.ts";
import type { TimelineSettings } from "./config/settings.ts";
import type { Submission } from "./engine/tensor-table.ts";
import type { Counters } from "./stats.ts";

/** Records the stages of one cycle. */
export interface CycleRecord {
  /** Records that these tensors have been in `stage` since the last mark. */
  mark(tensors: readonly { name: string }[], stage: string, args?: TraceArgs): void;
  /** Records the sizes of the engine's buffers, in bytes. */
  memory(buffers: Record<string, number>): void;
}

export class Timeline {
  readonly #counters: Counters;
  #output: { writer: TraceWriter; settings: TimelineSettings } | undefined;
  #cycles = 0;

  constructor(counters: Counters) {
    this.#counters = counters;
  }

  /** Collective. Uses rank 0's settings. A file that a rank has open from an earlier world is continued. */
  async open(team: Team, own: TimelineSettings | undefined): Promise<void> {
    const ranks = await team.allgather({ host: hostname(), writing: this.#output !== undefined, settings: own });
    const { host, settings } = ranks[0];
    if (!settings) return;
    const continued = ranks.some((rank) => rank.host === host && rank.writing);
    await together(team, () => {
      if (team.pe === 0 && !continued) createTrace(settings.path);
    });
    await together(team, () => {
      if (hostname() !== host) return;
      this.#output ??= { writer: new TraceWriter(settings.path, `rank ${team.pe}`, team.pe), settings };
    });
  }

  /** Collective. */
  async close(team: Team): Promise<void> {
    const output = this.#output;
    this.#output = undefined;
    output?.writer.close();
    await team.allreduce(0);
    if (output && team.pe === 0) finishTrace(output.settings.path);
  }

  /** Records an event of the whole job, whatever the sampling rate. */
  instant(name: string, args?: TraceArgs): void {
    const writer = this.#output?.writer;
    if (!writer) return;
    writer.instant(writer.track("job"), name, performance.now(), args);
    writer.flush();
    this.#counters.timelineEvents++;
  }

  /** Records the negotiation of a cycle that began at `start`, unless sampling skips the cycle. */
  cycle(label: string, start: number, ready: Submission[]): CycleRecord | undefined {
    if (!this.#output || ready.length === 0) return undefined;
    const { writer, settings } = this.#output;
    const cycle = this.#cycles++;
    if (Math.ceil((cycle + 1) * settings.samplingRate) === Math.ceil(cycle * settings.samplingRate)) return undefined;

    const span = (tensors: readonly { name: string }[], stage: string, from: number, to: number, args?: TraceArgs) => {
      for (const { name } of tensors) writer.complete(writer.track(label + name), stage, from, to, args);
      this.#counters.timelineEvents += tensors.length;
    };
    if (settings.markCycles) {
      writer.instant(writer.track(`${label}cycles`), "CYCLE_START", start, { cycle });
      this.#counters.timelineEvents++;
    }
    const agreedAt = performance.now();
    for (const submission of ready) {
      const stage = `NEGOTIATE_${submission.kind === "gradients" ? "ALLREDUCE" : submission.kind.toUpperCase()}`;
      span(submission.tensors.length > 0 ? submission.tensors : [submission], stage, submission.submittedAt, agreedAt);
    }
    let since = performance.now();
    return {
      mark(tensors, stage, args) {
        span(tensors, stage, since, performance.now(), args);
        since = performance.now();
      },
      memory: (buffers) => {
        if (!settings.includeMemory) return;
        writer.counter("memory", { resident: process.memoryUsage.rss(), ...buffers });
        this.#counters.timelineEvents++;
      },
    };
  }
}

/** Collective. If `action` throws on any rank, this rejects on all. */
async function together(team: Team, action: () => void): Promise<void> {
  let problem: string | undefined;
  try {
    action();
  } catch (error) {
    problem = (error as Error).message;
  }
  const problems = await team.allgather(problem);
  const rank = problems.findIndex((message) => message !== undefined);
  if (rank >= 0) throw new DistributedError("configuration", `timeline.filename: ${problems[rank]}`, { pes: [rank] });
}
