import { describe, expect, test } from "bun:test";
import { shareOf } from "../src/bootstrap/affinity.ts";
import { native } from "../src/native/index.ts";
import { CLI, configs, programPath, ROOT, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";
import { runBun } from "./support/processes.ts";

const HELLO = programPath("launch-hello");
const SCHEDULER = programPath("test/support/place-pes.ts");
const linesOf = (text) => text.split("\n").slice(0, -1);

function reports({ exitCode, stdout, stderr }) {
  expect({ exitCode, stderr }).toEqual({ exitCode: 0, stderr: "" });
  return linesOf(stdout)
    .map((line) => JSON.parse(line))
    .toSorted((a, b) => a.pe - b.pe);
}

describe.concurrent("starting a job", () => {
  const args = ["two words", "", "--", "-np", "--help", "é"];
  const stdin = new Blob(["for PE 0\n"]);
  const fourPes = [0, 1, 2, 3].map((pe) => ({ pe, size: 4, sum: 10, stdin: pe ? "" : "for PE 0\n", args }));

  test.each([
    ["phyllo run", ["--smol", CLI, "run", "-n", "4", HELLO, "{}"], {}],
    ["PHYLLO_PES", ["--smol", "run", HELLO, "{}"], { PHYLLO_PES: "4" }],
    ["init({ pes })", ["--smol", "run", HELLO, '{"pes":4}'], {}],
  ])("%s keeps Bun's flags and the arguments, and gives stdin to PE 0", async (_, command, env) => {
    const pes = reports(await runBun([...command, ...args], { env, stdin }));
    expect(pes).toEqual(fourPes.map((pe) => ({ ...pe, execArgv: ["--smol"] })));
  });

  test("plain bun run gives one PE", async () => {
    expect(reports(await runBun(["run", HELLO]))).toMatchObject([{ pe: 0, size: 1 }]);
  });

  test("a flag overrides a variable, which overrides an option", async () => {
    const env = { PHYLLO_PES: "3" };
    expect(reports(await runBun([CLI, "run", "-np", "2", HELLO, '{"pes":4}'], { env }))).toHaveLength(2);
    expect(reports(await runBun([HELLO, '{"pes":4}'], { env }))).toHaveLength(3);
  });

  test("a restart finds a program given relative to Bun's --cwd", async () => {
    const result = await runBun(["--cwd", "test", "programs/launch-hello.ts", '{"pes":2}'], { cwd: ROOT });
    expect(reports(result)).toHaveLength(2);
  });

  test("a restart passes over a file that the program has closed meanwhile", async () => {
    const program = `
      import { closeSync, openSync } from "node:fs";
      import { init } from "phyllo";
      const [fd, spawn] = [openSync("package.json"), Bun.spawn];
      Bun.spawn = (...args) => ((Bun.spawn = spawn), closeSync(fd), spawn(...args));
      console.log((await init({ pes: 2 })).size);`;
    expect(await runBun(["-e", program], { cwd: ROOT })).toEqual({ exitCode: 0, stdout: "2\n2\n", stderr: "" });
  });

  test("a program on standard input, or in a Worker, is refused", async () => {
    const stdin = new Blob([`await (await import("${ROOT}/src/index.ts")).init({ pes: 2 })`]);
    expect((await runBun(["run", "-"], { stdin })).stderr).toContain("standard input cannot restart");
    const worker = await runBun(["-e", `new Worker("${HELLO}").onerror = (event) => console.log(event.message)`]);
    expect(worker.stdout).toContain("only the main thread");
  });

  test.each([...configs(byMatrix(["shm"], ["shm", "tcp"]))])(
    "two jobs at once do not collide on %s",
    async (config) => {
      const jobs = await Promise.all([2, 3].map((pes) => runJob("launch-hello", { pes, config })));
      expect(jobs.map((job) => reports(job).map(({ sum }) => sum))).toEqual([
        [3, 3],
        [6, 6, 6],
      ]);
    },
  );

  test("a PE's children are not members of its job", async () => {
    const result = await runBun([programPath("launch-parent")], { env: { PHYLLO_PES: "2" } });
    expect(reports(result)).toEqual([{ sizes: [1, 1, 1, 3], variables: null }]);
  });

  test.each(byMatrix([3], [3, 18]))("%d PEs exchange values longer than a socket's buffer", async (pes) => {
    const stdout = `${pes} addresses\n`.repeat(2);
    expect(await runJob("bootstrap", { pes, args: ["100000"] })).toEqual({ exitCode: 0, stdout, stderr: "" });
  });

  test("a failure too long to send to the launcher at exit is printed in full", async () => {
    const program = `(await (await import("phyllo")).init({ pes: 2 })).abort("x".repeat(5000) + "end", 4)`;
    const { exitCode, stderr } = await runBun(["-e", program], { cwd: ROOT });
    expect([exitCode, stderr]).toEqual([4, expect.stringMatching(/xend\n[\s\S]*PE \d aborted the job: x+\n$/)]);
  });
});

test.concurrent("an empty job loads none of the modules that are slow to load", async () => {
  const slow = /from "(node:(?!util\/types)[^"]*|zod[^"]*)"/g;
  const list = 'await (await import("phyllo")).init(); console.log(Object.keys(require.cache).join("\\n"))';
  const withLauncher = `await import("./src/cli/commands.ts"); await import("./src/launcher/index.ts"); ${list}`;
  const loaded = linesOf((await runBun(["-e", withLauncher], { cwd: ROOT })).stdout);
  expect(loaded).toEqual(expect.arrayContaining([`${ROOT}/src/world/init.ts`, `${ROOT}/src/launcher/supervisor.ts`]));
  expect(loaded.filter((path) => path.includes("/node_modules/"))).toEqual([]);
  for (const path of loaded.filter((path) => path.endsWith(".ts"))) {
    expect((await Bun.file(path).text()).replace(/^import type .*/gm, "").match(slow), path).toBeNull();
  }
});

describe.concurrent("under another launcher", () => {
  test.each([
    [{ SLURM_PROCID: "1", SLURM_STEP_NUM_TASKS: "4" }, "Use `srun --mpi=pmi2`"],
    [{ HOROVOD_RANK: "1", HOROVOD_SIZE: "4" }, "`horovodrun --gloo` started this process"],
    [{ HOROVOD_RANK: "1", PMIX_RANK: "0", PMIX_NAMESPACE: "outer" }, "horovodrun --gloo"],
    [{ FLUX_TASK_RANK: "0", FLUX_JOB_SIZE: "2" }, "pmi=simple"],
    [{ PMI_PORT: "localhost:1" }, "-pmi-port"],
    [{ PMI_RANK: "0", PMI_SIZE: "2" }, "sets PMI_RANK"],
    [{ PMI_FD: "999", PMI_RANK: "0", PMI_SIZE: "2" }, "descriptor 999, which is not a socket"],
    [{ PMI_FD: "3", PMI_RANK: "2", PMI_SIZE: "2" }, "no place in a job"],
  ])("%j fails, and says why", async (env, advice) => {
    const { exitCode, stdout, stderr } = await runBun([HELLO], { env });
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
    expect(stderr.slice(stderr.lastIndexOf("DistributedError: "))).toContain(advice);
  });

  test("PEs meet through a PMI-1 server, one world after another", async () => {
    const launcher = [process.execPath, SCHEDULER, JSON.stringify({ prefixes: [[], [], []] })];
    expect(await runJob("bootstrap", { launcher })).toEqual({
      exitCode: 0,
      stdout: "3 addresses\n".repeat(2),
      stderr: "",
    });
  });

  test("a task's workers do not each take its place in a job of one", async () => {
    const scheduler = [SCHEDULER, JSON.stringify({ prefixes: [[]], passive: true })];
    const env = { RANK: "1", WORLD_SIZE: "4" };
    const { exitCode, stdout, stderr } = await runBun([...scheduler, process.execPath, HELLO], { env });
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
    expect(stderr).toContain("WORLD_SIZE is 4, but the launcher's job (PMI-1) has 1 process");
  });

  test("a Slurm batch script, which is no task of a step, may start its own PEs", async () => {
    const env = { SLURM_PROCID: "0", SLURM_NTASKS: "4" };
    expect(reports(await runBun([HELLO, '{"pes":2}'], { env }))).toHaveLength(2);
  });

  test("phyllo run does not turn its tasks into jobs of one PE", async () => {
    const env = { SLURM_PROCID: "1", SLURM_STEP_NUM_TASKS: "4" };
    expect(await runBun([CLI, "run", HELLO], { env })).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("srun"),
    });
  });
});

describe.concurrent("output", () => {
  test("arrives in whole lines, in each PE's order", async () => {
    const lines = linesOf((await runJob("launch-output", { pes: 3, args: ["pieces"] })).stdout);
    expect(lines).toHaveLength(60);
    for (const pe of [0, 1, 2]) {
      const expected = Array.from({ length: 20 }, (_, i) => `${pe} ${i} ${`${pe}`.repeat(i === 7 ? 300_000 : 9)}`);
      expect(lines.filter((line) => line.startsWith(`${pe} `))).toEqual(expected);
    }
  });

  test("--tag-output marks each line of both streams, and unfinished lines stay apart", async () => {
    const program = programPath("launch-output");
    const { stdout, stderr } = await runBun([CLI, "run", "-n2", "--tag-output", program, "streams"]);
    const expected = [0, 1].flatMap((pe) => [`[${pe}] `, `[${pe}] unfinished ${pe}`, `[${pe}] é ${pe}`]);
    expect(stdout.split("\n").toSorted()).toEqual(expected);
    expect(linesOf(stderr).toSorted()).toEqual(["[0] error 0", "[1] error 1"]);
  });

  test("bytes that are not text pass unchanged", () => {
    const { stdout } = Bun.spawnSync([process.execPath, CLI, "run", programPath("launch-output"), "bytes"]);
    expect([...stdout]).toEqual(Array.from({ length: 256 }, (_, i) => 255 - i));
  });

  const flood = (rest, flags = []) =>
    Bun.$`bash -o pipefail -c ${`"$@" ${rest}`} - ${process.execPath} ${CLI} run -n 2 ${flags} ${programPath("launch-output")} flood`
      .nothrow()
      .quiet();

  test("a reader that leaves ends the job quietly", async () => {
    const { exitCode, stderr } = await flood("| head -n 1");
    expect([exitCode, stderr.toString()]).toEqual([141, ""]);
  });

  test.each([[[]], [["--min-np=1"]]])("a full disk ends the job with the reason, given %j", async (flags) => {
    const { exitCode, stderr } = await flood("> /dev/full", flags);
    expect([exitCode, stderr.toString()]).toEqual([1, expect.stringMatching(/could not write.*ENOSPC/)]);
  });
});

describe.concurrent("binding", () => {
  /** Each PE's CPUs in a job that may use two, numbered 0 and 1 here. */
  async function cpus(...flags) {
    const pair = native.allowedCpus().slice(0, 2);
    const launcher = ["taskset", "-c", pair.join(), process.execPath, CLI, "run", ...flags];
    const { stdout, stderr } = await Bun.$`${launcher} ${programPath("launch-bind")}`.quiet();
    expect(stderr.toString()).toBe("");
    const { during, after } = JSON.parse(stdout.toString());
    expect(after).toEqual(pair);
    return during
      .map((own) => own.map((cpu) => pair.indexOf(cpu)))
      .toSorted()
      .join(" ");
  }

  test.each([
    [["-n2"], "0 1"],
    [["-n2", "--no-bind"], "0,1 0,1"],
    [["-n3"], "0,1 0,1 0,1"],
    [["-n3", "--bind"], "0 0 1"],
  ])("%j on two CPUs gives %s, until shutdown", async (flags, expected) => {
    expect(await cpus(...flags)).toBe(expected);
  });

  test.each([
    [1, "0,2,1,3"],
    [2, "0,2 1,3"],
    [3, "0 2 1,3"],
    [4, "0 2 1 3"],
    [8, "0 0 2 2 1 1 3 3"],
  ])("%d PEs split two cores of two threads only if they must", (pes, expected) => {
    const cores = [0, 1].map((core) => [core, core + 2]);
    expect(Array.from({ length: pes }, (_, pe) => shareOf(cores, pe, pes)).join(" ")).toBe(expected);
  });
});
