import { afterAll } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT } from "./jobs.ts";

/** A new project in which the package is installed, and so runs from its bundles. It lasts for the calling file. */
export function installedProject(): string {
  const project = mkdtempSync(join(tmpdir(), "phyllo-project-"));
  afterAll(() => rmSync(project, { recursive: true }));
  const { success, stderr } = Bun.spawnSync([join(ROOT, "scripts/stage"), project, "--quick"], { timeout: 60_000 });
  if (!success) throw new Error(`scripts/stage failed: ${stderr}`);
  return project;
}
