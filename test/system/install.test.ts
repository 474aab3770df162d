// Installs the package into empty projects outside the checkout, as its users do.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT } from "../support/jobs.ts";

const BUILD_MS = 900_000;
const scratch = mkdtempSync(join(tmpdir(), "phyllo-install-"));
const bin = join(scratch, "bin");

const APP = `
import { AtomicArray, init } from "phyllo";
import { init as initHorovod } from "phyllo/horovod";
import { runJob } from "phyllo/testing";
import { initProcessGroup } from "phyllo/training";

const world = await init();
const counts = await AtomicArray.create(world, "u32", 10);
await counts.batchAdd([1, 2], 1);
await world.barrier();
const kinds = [initHorovod, initProcessGroup, runJob].map((entry) => typeof entry);
if (world.pe === 0) console.log(world.size, String(await counts.sum()), ...new Set(kinds));

// Each is an error only while the types are real, and not \`any\`.
export async function misuse() {
  // @ts-expect-error
  await counts.batchAdd([1], "1");
  // @ts-expect-error
  (await initHorovod()).rank().length;
  // @ts-expect-error
  await initProcessGroup({ rank: "0" });
  // @ts-expect-error
  await runJob("app.ts", { pes: "2" });
  await AtomicArray.create(await initProcessGroup(), "f32", 1);
  await AtomicArray.create((await initHorovod()).team, "f32", 1);
}
`;
const PRINTED = "3 6 function\n";

/** Bun is the only tool of the checkout's that a project gets. */
const USER = { ...process.env, PATH: `${bin}:/usr/bin:/bin`, BUN_INSTALL_CACHE_DIR: join(scratch, "cache") };
/** An unoptimised build proves as much, in a fraction of the time. */
const RUST_USER = {
  ...USER,
  PATH: `${bin}:${process.env.PATH}`,
  CARGO_TARGET_DIR: join(ROOT, "target/install"),
  CARGO_PROFILE_RELEASE_OPT_LEVEL: "0",
  CARGO_PROFILE_RELEASE_LTO: "off",
};

async function attempt(command, cwd, env = USER) {
  const child = Bun.spawn(command, { cwd, env, stderr: "pipe", timeout: BUILD_MS });
  const [exitCode, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { exitCode, stdout, stderr };
}

async function run(...command) {
  const { exitCode, stdout, stderr } = await attempt(...command);
  expect(exitCode, `${command[0].join(" ")}\n${stdout}${stderr}`).toBe(0);
  return stdout;
}

async function newProject(name, addArguments, env = USER) {
  const project = join(scratch, name);
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  writeFileSync(join(project, "app.ts"), APP);
  await run(["bun", "add", ...addArguments], project, env);
  return project;
}

const RUN_APP = ["bun", "run", "phyllo", "run", "-n", "3", "app.ts"];

async function checkBytecode(project) {
  expect(await run(["bun", "run", "phyllo", "doctor", "--transport", "shm"], project)).toMatch(/^ok +bytecode/m);
}

async function checkTypes(project) {
  const strict = ["--strict", "--noUncheckedIndexedAccess", "--exactOptionalPropertyTypes", "--skipLibCheck", "false"];
  for (const module of ["preserve", "nodenext"]) {
    const flags = [...strict, "--noEmit", "--target", "esnext", "--module", module];
    await run(["bun", "--bun", join(ROOT, "node_modules/.bin/tsc"), ...flags, "app.ts"], project);
  }
}

beforeAll(() => {
  chmodSync(scratch, 0o755);
  mkdirSync(bin);
  copyFileSync(process.execPath, join(bin, "bun"));
});
afterAll(() => rmSync(scratch, { recursive: true }));

describe("the packed tarball", () => {
  let project = "";
  beforeAll(async () => {
    // The steps of `npm pack`, but for building the addon, which scripts/setup has done.
    const tarball = join(scratch, "phyllo.tgz");
    await run(["bun", "scripts/bundle.ts"], ROOT);
    await run(["bun", "pm", "pack", "--ignore-scripts", "--filename", tarball], ROOT);
    await run(["bun", "run", "postpack"], ROOT);
    project = await newProject("from-tarball", [tarball]);
  }, BUILD_MS);

  test("runs on several PEs with no Rust", async () => {
    expect(Bun.which("cargo", USER)).toBeNull();
    expect(await run(RUN_APP, project)).toBe(PRINTED);
    expect(await run(["bun", "run", "app.ts"], project, { ...USER, PHYLLO_PES: "3" })).toBe(PRINTED);
  });

  test("has bytecode", () => checkBytecode(project));

  test("has types that pass strict tsc", () => checkTypes(project));

  test("has every command", async () => {
    expect(await run(["bun", "run", "phyllo", "bench", "--help"], project)).toContain("Usage");
    await run(["bun", "run", "phyllo", "bench", "barrier", "fusion", "--quick"], project);
  });

  test("needs neither root nor libfabric on one host", async () => {
    // The loader stops at this empty file, and so never reaches the real library.
    const libraries = join(scratch, "lib");
    mkdirSync(libraries);
    symlinkSync("/dev/null", join(libraries, "libfabric.so.1"));
    const env = { PATH: USER.PATH, LD_LIBRARY_PATH: libraries };
    const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    expect(await run([...asNobody, ...RUN_APP], project, env)).toBe(PRINTED);
    const report = await run([...asNobody, "bun", "run", "phyllo", "doctor"], project, env);
    expect(report).toMatch(/^warning +libfabric .*^ok +self-test \(shm\)/ms);
  });
});

describe("a git URL", () => {
  const repository = join(scratch, "repository");
  const url = `git+file://${repository}`;

  // A commit of the files as they are now, whether or not they have been committed.
  beforeAll(async () => {
    await run(["git", "init", "--quiet", "--bare", repository], scratch);
    const git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "--git-dir", repository];
    await run([...git, "--work-tree", ROOT, "add", "--all"], ROOT);
    await run([...git, "--work-tree", ROOT, "commit", "--quiet", "--no-gpg-sign", "-m", "Snapshot"], ROOT);
  });

  test(
    "with scripts blocked, the first run names the command that builds the addon",
    async () => {
      const project = await newProject("blocked scripts", [url], RUST_USER);
      const { exitCode, stderr } = await attempt(["bun", "app.ts"], project);
      expect(exitCode).toBe(1);
      const command = /has not been built\. Build it, with Rust installed: (.*)/.exec(stderr)?.[1];
      expect((await attempt(["bash", "-c", command], project)).stderr).toContain("Install Rust");
      await run(["bash", "-c", command], project, RUST_USER);
      expect(await run(RUN_APP, project)).toBe(PRINTED);
      await checkBytecode(project);
    },
    BUILD_MS,
  );

  test(
    "with --trust, installing builds it",
    async () => {
      const project = await newProject("trusted", ["--trust", url], RUST_USER);
      expect(await run(RUN_APP, project)).toBe(PRINTED);
      await checkBytecode(project);
      await checkTypes(project);
    },
    BUILD_MS,
  );
});
