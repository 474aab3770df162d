// What differs between a checkout, which runs src/, and an installed package, which runs dist/.
import { expect, test } from "bun:test";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { exports } from "../package.json";
import { installedProject } from "./support/installed.ts";
import { runBun } from "./support/processes.ts";

const project = installedProject();
const installed = join(project, "node_modules/phyllo");

/** Runs `code` as two PEs of the project in `cwd`, and gives what PE 0 printed as JSON. */
async function run(code, cwd = project, env = {}) {
  const file = join(cwd, `${Bun.hash(code)}.ts`);
  writeFileSync(file, code);
  const command = [join(cwd, "node_modules/phyllo/entry/phyllo.js"), "run", "-n2", file];
  const { exitCode, stdout, stderr } = await runBun(command, { cwd, env });
  expect(exitCode, stderr).toBe(0);
  return { printed: JSON.parse(stdout.split("\n")[0]), stderr };
}

const LOADED = `
  await (await import("phyllo")).init();
  console.log(JSON.stringify(Object.keys(require.cache).flatMap((path) => /\\/((dist|src)\\/.*s)$/.exec(path)?.[1] ?? [])));`;

test("an empty job loads one bundle, as bytecode", async () => {
  const { printed, stderr } = await run(LOADED, project, { BUN_JSC_verboseDiskCache: "1" });
  expect(printed).toEqual(["dist/core.cjs"]);
  // The launcher's and each PE's.
  expect(stderr.match(/Cache hit/g)).toHaveLength(3);
});

test.each(Object.keys(exports))("the entry point %s has the names of its source", async (entry) => {
  const names = (module) => Object.entries(module).map(([name, value]) => `${name} ${value.name}`);
  const { printed } = await run(`console.log(JSON.stringify((${names})(require("${join("phyllo", entry)}"))))`);
  expect(printed.toSorted()).toEqual(names(await import(join("../src", entry, "index.ts"))).toSorted());
});

test("the entry points share one runtime, whose stack traces name the source", async () => {
  const { printed } = await run(`
    import { initProcessGroup } from "phyllo/training";
    import { init } from "phyllo/horovod";
    import { runJob } from "phyllo/testing";
    import { AtomicArray, DistributedError } from "phyllo";
    const { team } = await init();
    const refusals = [init(), initProcessGroup(), runJob("", { np: 2 }), AtomicArray.create(team, "f16", 1)];
    const errors = await Promise.all(refusals.map((refusal) => refusal.catch((error) => error)));
    console.log(JSON.stringify({ ours: errors.map((error) => error instanceof DistributedError), stack: errors[0].stack }));`);
  expect(printed).toMatchObject({ ours: [true, true, true, true] });
  const [, file, line] = /at init \((.*?):(\d+):/.exec(printed.stack);
  expect(file).toBe(join(installed, "src/horovod/init.ts"));
  expect(readFileSync(file, "utf8").split("\n")[line - 1]).toContain("already initialized");
});

test.each([
  ["becomes the launcher", "phyllo", { PHYLLO_PES: "2" }],
  ["becomes a supervisor", "phyllo/horovod", { PHYLLO_PES: "2", PHYLLO_MIN_NP: "1" }],
  ["meets by rendezvous", "phyllo", { RANK: "0", WORLD_SIZE: "1" }],
])("a program that %s gets that from the other bundle", async (_, entry, env) => {
  const file = join(project, "joins.ts");
  writeFileSync(
    file,
    `const job = await require("${entry}").init(); console.log(await (job.team ?? job).allreduce(1));`,
  );
  const stdout = env.RANK ? "1\n" : "2\n2\n";
  expect(await runBun([file], { env })).toEqual({ exitCode: 0, stdout, stderr: "" });
});

test("the launcher of an elastic job gets its supervisor from there too", async () => {
  const code = 'console.log((await require("phyllo/horovod").init()).size())';
  expect((await run(code, project, { PHYLLO_MIN_NP: "1" })).printed).toBe(2);
});

test.each(["core", "extras", "command"])("the bundle %s is strict code, as modules are", (name) => {
  expect(readFileSync(join(installed, `dist/${name}.cjs`), "utf8")).toMatch(/^.*\n\(function\([^)]*\) \{"use strict";/);
});

test("bytecode of another version of Bun is passed over, and doctor says how to renew it", async () => {
  const other = join(project, "other");
  const dist = join(other, "node_modules/phyllo/dist");
  cpSync(installed, join(dist, ".."), { recursive: true });
  writeFileSync(join(dist, "bun-version"), "1.0.0");
  for (const name of ["core", "command"]) {
    const bytes = readFileSync(join(dist, `${name}.cjs.jsc`));
    // It begins with a hash of the engine's version.
    bytes[0] ^= 1;
    writeFileSync(join(dist, `${name}.cjs.jsc`), bytes);
  }
  const { printed, stderr } = await run(LOADED, other, { BUN_JSC_verboseDiskCache: "1" });
  expect(printed).toEqual(["dist/core.cjs"]);
  expect(stderr).not.toContain("Cache hit");
  const { stdout } = await runBun([join(dist, "../entry/phyllo.js"), "doctor", "--transport", "shm"]);
  expect(stdout).toMatch(/^warning +bytecode +made by Bun 1.0.0\n.*bundle\.ts/m);
});

test("a checkout runs its source, even if it has bundles", async () => {
  const [checkout, user] = [join(project, "checkout"), join(project, "user")];
  cpSync(installed, checkout, { recursive: true });
  for (const name of ["core", "command"]) writeFileSync(join(checkout, `dist/${name}.cjs`), "throw 'stale'");
  mkdirSync(join(user, "node_modules"), { recursive: true });
  symlinkSync(checkout, join(user, "node_modules/phyllo"));
  expect((await run(LOADED, user)).printed).toContain("src/world/init.ts");
});
