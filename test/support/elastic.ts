// Runs test/programs/elastic-worker.ts under one supervisor or several, and follows what its workers report.
import { expect } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CLI, programPath } from "./jobs.ts";

/** Numbers from 0 up to 1 that depend only on the seed. */
export function seeded(seed: number) {
  let draws = 0;
  return () => Bun.hash.xxHash32(`${seed} ${draws++}`) / 2 ** 32;
}

export const flagsOf = (settings: object) =>
  Object.entries(settings).flatMap(([key, value]) => [`--${key}`, `${value}`]);

export class ElasticJob {
  readonly folder = mkdtempSync(join(tmpdir(), "phyllo-elastic-"));
  readonly reports = [];
  readonly supervisors = [];
  stderr = "";
  /** The pids of the latest generation in which every worker has committed, in rank order. */
  workers: number[] = [];
  #latest = new Map();

  /** `prefix` goes before the command, to run it on another host. */
  start(flags: string[], { config = {}, options = undefined, prefix = [] } = {}) {
    const argument = JSON.stringify({ stop: join(this.folder, "stop"), config, options });
    const command = [...prefix, process.execPath, CLI, "run", ...flags, programPath("elastic-worker"), argument];
    // With glibc's moving threshold, libfabric's tables are resident in one generation and not in the next.
    const env = { ...process.env, MALLOC_MMAP_THRESHOLD_: "131072" };
    const child = Bun.spawn(command, { env, stdio: ["ignore", "pipe", "pipe"] });
    const reading = [
      eachLine(child.stdout, (line) => this.#take({ ...JSON.parse(line), supervisor: child.pid })),
      eachLine(child.stderr, (line) => (this.stderr += `${line}\n`)),
    ];
    const supervisor = { child, ended: Promise.all(reading).then(() => child.exited) };
    this.supervisors.push(supervisor);
    return supervisor;
  }

  /** The newest step that any worker has reported. */
  step = 0;

  #take(report) {
    this.reports.push(report);
    this.step = Math.max(this.step, report.step);
    if (report.event !== "commit") return;
    const peers = this.#latest.get(report.step) ?? [];
    this.#latest.set(report.step, peers);
    peers[report.rank] = report.pid;
    if (Object.keys(peers).length === report.size && report.step === this.step) this.workers = peers;
  }

  async until(what: string, condition: () => unknown, timeoutMs = 60_000) {
    for (const deadline = performance.now() + timeoutMs; !condition(); await Bun.sleep(2)) {
      const over = this.supervisors.every(({ child }) => child.exitCode !== null);
      if (over || performance.now() > deadline)
        throw new Error(`${what} never happened, at step ${this.step}:\n${this.stderr}`);
    }
  }

  /** Waits for a new commit by exactly `size` workers, of which none is among `gone`. */
  settle(size: number, gone: number[] = []) {
    const before = this.workers;
    const settled = () =>
      this.workers !== before && this.workers.length === size && !gone.some((pid) => this.workers.includes(pid));
    return this.until(`a commit by ${size} workers`, settled);
  }

  /** Lets training end, and resolves to the supervisors' exit statuses. */
  finish(supervisors = this.supervisors) {
    writeFileSync(join(this.folder, "stop"), "");
    return Promise.all(supervisors.map(({ ended }) => ended));
  }

  /** No step is missing, and every worker that reported a step had the same bits. So none was done twice, either. */
  expectOneHistory() {
    const digests = Map.groupBy(this.reports, ({ step }) => step);
    const faults = [...Array(this.step + 1).keys()].filter(
      (step) => new Set(digests.get(step)?.map(({ digest }) => digest)).size !== 1,
    );
    expect(faults).toEqual([]);
    for (const own of Map.groupBy(this.reports, ({ pid }) => pid).values()) {
      expect(own.filter(({ step }, i) => step < own[i - 1]?.step)).toEqual([]);
    }
  }

  async [Symbol.asyncDispose]() {
    for (const { child } of this.supervisors) child.kill("SIGKILL");
    await Promise.all(this.supervisors.map(({ child }) => child.exited));
    rmSync(this.folder, { recursive: true, force: true });
  }
}

async function eachLine(stream: ReadableStream, take: (line: string) => unknown) {
  let partial = "";
  for await (const text of stream.pipeThrough(new TextDecoderStream())) {
    const lines = (partial + text).split("\n");
    partial = lines.pop();
    for (const line of lines) take(line);
  }
}

/**
 * Kills one or two workers at a random moment, and waits for their replacements. The second kill tends to fall in the
 * recovery from the first. Resolves to the number of changes.
 */
export async function killSome(job: ElasticJob, random: () => number, spared?: number) {
  const size = job.workers.length;
  const candidates = job.workers.filter((pid) => pid !== spared);
  const victims = [];
  for (let kills = size > 2 && random() < 0.3 ? 2 : 1; kills > 0; kills--) {
    await Bun.sleep(random() * 15);
    victims.push(...candidates.splice(random() < 0.3 ? 0 : Math.floor(random() * candidates.length), 1));
    process.kill(victims.at(-1), "SIGKILL");
  }
  await job.settle(size, victims);
  return 2 * victims.length;
}
