// The `trace` and `stats` settings.
import { fs } from "../base/builtins.ts";
import { formatBytes } from "../base/format.ts";
import type { Settings } from "../base/settings.ts";
import { createTrace, finishTrace, TraceWriter } from "../base/trace-writer.ts";
import type { Bootstrap } from "../bootstrap/bootstrap.ts";
import { Tracer } from "../runtime/tracer.ts";
import type { World } from "./world.ts";

/** Whether this process has begun its trace file, which any later world continues. */
let traceStarted = false;

/** Collective. The first PE of each host starts that host's file. */
export async function openTracer(
  bootstrap: Bootstrap,
  settings: Settings,
  leaders: readonly number[],
): Promise<Tracer | undefined> {
  if (settings.trace === undefined) return settings.stats ? new Tracer(undefined) : undefined;
  const { pe } = bootstrap;
  // Appends from several hosts to one file on a shared file system would corrupt it.
  const path = leaders[pe] === 0 ? settings.trace : settings.trace.replace(/(\.json)?$/, `.pe${leaders[pe]}$1`);
  if (leaders[pe] === pe && !traceStarted) {
    createTrace(path);
    process.once("exit", (code) => code === 0 && finishTrace(path));
  }
  traceStarted = true;
  await bootstrap.barrier("init");
  return new Tracer(new TraceWriter(path, `PE ${pe}`, pe));
}

export function printStats(world: World, tracer: Tracer, messagesSent: number, elapsedMs: number): void {
  const { framesSent, bytesSent, messagesReceived } = world.stats();
  const seconds = (milliseconds: number) => `${(milliseconds / 1000).toFixed(3)} s`;
  const parts = [
    `${messagesSent} messages sent, ${messagesReceived} received`,
    `${formatBytes(bytesSent)} sent in ${framesSent} frames`,
    `${formatBytes(tracer.oneSidedBytes)} one-sided`,
    `waited ${seconds(tracer.waitedMs)} of ${seconds(elapsedMs)}`,
  ];
  fs().writeSync(2, `phyllo: PE ${world.pe}: ${parts.join("; ")}\n`);
}
