// The tests' quick addon must never pass for the package's. These cases work on a copy of the package that has one.
import { expect, test } from "bun:test";
import { cpSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { installedProject } from "./support/installed.ts";
import { ROOT } from "./support/jobs.ts";

const ADDON = `src/native/phyllo.linux-${process.arch}-gnu.node`;
const project = installedProject();
const copy = join(project, "node_modules/phyllo");
rmSync(join(copy, ADDON));
symlinkSync(join(ROOT, ADDON), join(copy, ADDON));

/** There is no cargo on this PATH. */
const run = (...command: string[]) => Bun.$`${command}`.cwd(copy).env({ PATH: "/usr/bin:/bin" }).nothrow().quiet();

test("a tarball leaves it out", async () => {
  const listing = await run(process.execPath, "pm", "pack", "--ignore-scripts", "--dry-run").text();
  expect(listing).toContain("src/native/index.ts");
  expect(listing).not.toContain(ADDON);
});

test("an install does not keep it", async () => {
  const { stderr } = await run("bash", "scripts/install", "--if-missing");
  expect(`${stderr}`).toContain("building the addon needs cargo");
});

test("scripts/stage refuses it", async () => {
  cpSync(join(ROOT, "scripts/stage"), join(copy, "scripts/stage"));
  const { exitCode, stderr } = await run("scripts/stage", join(project, "staged"));
  expect([exitCode, `${stderr}`]).toEqual([1, expect.stringContaining("quick build")]);
});

test("phyllo bench refuses it", async () => {
  const { exitCode, stderr } = await run(process.execPath, "entry/phyllo.js", "bench", "put", "--quick");
  expect([exitCode, `${stderr}`]).toEqual([2, expect.stringContaining("quick build")]);
});
