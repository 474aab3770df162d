// The cases in which a job must behave as its program does under plain Bun, for each way to start it.
import { describe, expect, test } from "bun:test";
import { CLI, programPath } from "./jobs.ts";
import { stateOf, until } from "./processes.ts";

export const WAYS = ["phyllo run", "PHYLLO_PES", "init({ pes })"] as const;
type Kind = "fixed" | "elastic by a variable" | "elastic by a section";

/** `script` is run by Bash, with the job's command as its arguments. */
export function startJob(way, kind, scenario, { script = 'exec "$@"', gracePeriodMs = undefined } = {}) {
  const env = { ...process.env, PHYLLO_MIN_NP: kind === "elastic by a variable" ? "1" : "" };
  const argument = { ...scenario, elastic: kind !== "fixed", section: kind === "elastic by a section" && {} };
  const grace = gracePeriodMs ? `${gracePeriodMs}ms` : "";
  if (way === "PHYLLO_PES") Object.assign(env, { PHYLLO_PES: "2", PHYLLO_GRACE_PERIOD: grace });
  if (way === "init({ pes })") argument.options = { pes: 2, gracePeriodMs };
  const launcher = way === "phyllo run" ? [CLI, "run", "-n", "2", ...(grace ? ["--grace-period", grace] : [])] : [];
  const command = [process.execPath, ...launcher, programPath("launch-signals"), JSON.stringify(argument)];
  const child = Bun.spawn(["bash", "-c", script, "-", ...command], {
    env,
    stderr: "pipe",
    timeout: 25_000,
    killSignal: "SIGKILL",
  });
  let stdout = "";
  const reading = (async () => {
    for await (const text of child.stdout.pipeThrough(new TextDecoderStream())) stdout += text;
  })();
  const pids = () => [...stdout.matchAll(/^ready (\d+)$/gm)].map(([, pid]) => Number(pid));
  const lines = () => stdout.split("\n").filter((line) => line && !line.startsWith("ready"));
  return {
    pids,
    lines,
    kill: (signal) => child.kill(signal),
    ready: () => until(() => pids().length === 2),
    async ended() {
      const [status, stderr] = await Promise.all([child.exited, child.stderr.text(), reading]);
      return { status, lines: lines().toSorted(), stderr };
    },
  };
}

const ending = (status, lines = [], stderr = "") => ({ status, lines, stderr });

async function signalled(job, signal) {
  await job.ready();
  job.kill(signal);
  return job.ended();
}

/** Each takes a function that starts a job. */
const CASES = {
  async "SIGTERM leaves a handler time to save, and the status is the program's"(start) {
    expect(await signalled(start({ does: "save" }), "SIGTERM")).toEqual(ending(0, ["saved"]));
  },
  async "a handler on one PE is enough"(start) {
    const job = start({ does: "save on PE 0", signal: "SIGINT" });
    expect(await signalled(job, "SIGINT")).toEqual(ending(0, ["saved"]));
  },
  async "a terminal on standard input does not count as PE 0's handler"(start) {
    const job = start({ does: "save on PE 1" }, { script: 'exec "$@" < /dev/ptmx' });
    await job.ready();
    job.kill("SIGTERM");
    // PE 0 learns of the stop from PE 1, and has nothing to save.
    expect(await job.ended()).toEqual(ending(0));
  },
  async "a PE that exits from its handler does not end one that is still saving"(start) {
    expect(await signalled(start({ does: "save and exit" }), "SIGTERM")).toEqual(ending(0, ["saved", "saved"]));
  },
  async "nor one that saves as it exits"(start) {
    expect(await signalled(start({ does: "save at exit" }), "SIGTERM")).toEqual(ending(143, ["saved", "saved"]));
  },
  async "nor does one that raises the signal again"(start) {
    expect(await signalled(start({ does: "save and raise" }), "SIGTERM")).toEqual(ending(143, ["saved", "saved"]));
  },
  async "nor one that raises it by its number"(start) {
    const job = start({ does: "save and raise", byNumber: true });
    expect(await signalled(job, "SIGTERM")).toEqual(ending(143, ["saved", "saved"]));
  },
  async "nor one that exits at a scheduler's warning"(start) {
    const job = start({ does: "save and exit", signal: "SIGUSR1" });
    expect(await signalled(job, "SIGUSR1")).toEqual(ending(0, ["saved", "saved"]));
  },
  async "a program that handles SIGHUP has no time limit"(start) {
    const job = start({ does: "count", signal: "SIGHUP" }, { gracePeriodMs: 1 });
    await job.ready();
    job.kill("SIGHUP");
    await until(() => job.lines().length === 2);
    expect(await signalled(job, "SIGUSR2")).toEqual(ending(0, ["signal", "signal"]));
  },
  async "a signal that no PE handles ends the grace period"(start) {
    const job = start({ does: "count" });
    await job.ready();
    job.kill("SIGTERM");
    await until(() => job.lines().length === 2);
    expect(await signalled(job, "SIGINT")).toEqual(ending(130, ["signal", "signal"]));
  },
  async "an ignored signal spares the PEs' children"(start) {
    const job = start({ does: "have a child" }, { script: 'exec nohup "$@"' });
    await job.ready();
    job.kill("SIGHUP");
    expect(await signalled(job, "SIGUSR2")).toEqual(ending(0, ["child runs", "child runs"]));
  },
  async "/dev/stdout and /dev/stderr can be opened"(start) {
    expect(await start({ does: "write" }).ended()).toEqual(ending(0, ["stdout", "stdout"], "stderr\nstderr\n"));
  },
  async "PEs with no handler end with the last that has one"(start) {
    expect(await signalled(start({ does: "exit on PE 0" }), "SIGTERM")).toEqual(ending(143));
  },
  async "a job with no handler ends at the signal"(start) {
    expect(await signalled(start({ does: "nothing" }), "SIGTERM")).toEqual(ending(143));
  },
  async "a PE that fails ends the grace period"(start) {
    const reason = expect.stringMatching(/1\)? exited with status 3\n$/);
    expect(await signalled(start({ does: "fail on PE 1" }), "SIGTERM")).toEqual(ending(3, [], reason));
  },
  async "a program that goes on is killed after the grace period"(start) {
    const { status, stderr } = await signalled(start({ does: "count" }, { gracePeriodMs: 300 }), "SIGTERM");
    expect([status, stderr]).toEqual([143, expect.stringContaining("still running 0.3 s after SIGTERM")]);
  },
  async "a second Ctrl-C ends it at once"(start) {
    const job = start({ does: "count", signal: "SIGINT" });
    await job.ready();
    job.kill("SIGINT");
    await until(() => job.lines().length === 2);
    expect(await signalled(job, "SIGINT")).toEqual(ending(130, ["signal", "signal"]));
  },
  async "the end of the output's reader does not cut saving short"(start) {
    // The reader passes on the first three lines, and leaves.
    const job = start({ does: "print and save" }, { script: 'exec "$@" > >(sed -u 3q)' });
    expect(await signalled(job, "SIGTERM")).toEqual(ending(0, ["saving"]));
  },
  async "SIGUSR1 reaches the PEs, and the job goes on"(start) {
    const job = start({ does: "count", signal: "SIGUSR1" }, { gracePeriodMs: 1 });
    await job.ready();
    job.kill("SIGUSR1");
    await until(() => job.lines().length === 2);
    expect(await signalled(job, "SIGUSR2")).toEqual(ending(0, ["signal", "signal"]));
  },
  async "SIGUSR1 ends a job that does not handle it"(start) {
    const reason = "phyllo: SIGUSR1 ended the job, as no PE handles it\n";
    expect(await signalled(start({ does: "nothing" }), "SIGUSR1")).toEqual(ending(138, [], reason));
  },
  async "an ignored signal stays ignored, in the launcher and in the PEs"(start) {
    const job = start({ does: "nothing" }, { script: 'trap "" INT; exec nohup "$@"' });
    await job.ready();
    for (const signal of ["SIGHUP", "SIGINT"]) {
      job.kill(signal);
      for (const pid of job.pids()) process.kill(pid, signal);
    }
    expect(await signalled(job, "SIGUSR2")).toEqual(ending(0));
  },
  async "an ignored signal still reaches a handler, and does not end the job"(start) {
    const job = start({ does: "count", signal: "SIGHUP" }, { script: 'exec nohup "$@"', gracePeriodMs: 1 });
    await job.ready();
    job.kill("SIGHUP");
    await until(() => job.lines().length === 2);
    expect(job.pids().filter(stateOf)).toHaveLength(2);
    expect(await signalled(job, "SIGUSR2")).toEqual(ending(0, ["signal", "signal"]));
  },
  async "inherited descriptors reach PE 0, and are an error on the others"(start) {
    const script = 'exec "$@" <(printf pipe) /dev/fd/3 /dev/fd/5 /dev/stdin 3<<<three 5<<<five < <(printf input)';
    const { status, lines } = await start({ does: "read" }, { script }).ended();
    expect([status, lines]).toEqual([0, [",five", ",input", "0: pipe,three", "1: EISDIR,EISDIR,EISDIR,"]]);
  },
  async "each PE starts once"(start) {
    const { status, lines } = await start({ does: "start" }).ended();
    expect([status, lines.filter((line) => line.endsWith("a PE")).length]).toEqual([0, 2]);
  },
};

export function describeCases(way: (typeof WAYS)[number], kind: Kind, pick = /./) {
  describe.concurrent(`${kind}, started by ${way}:`, () => {
    for (const [name, run] of Object.entries(CASES).filter(([name]) => pick.test(name))) {
      test(name, () => run((...rest) => startJob(way, kind, ...rest)));
    }
  });
}
