// Runs the suites that need only the public API against an installed package, and so against its bundles.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { installedProject } from "../support/installed.ts";
import { ROOT, runSuite } from "../support/jobs.ts";

const SUITES = ["array-handles", "array-operations", "collectives", "messages", "regions", "teams"];

const copy = join(installedProject(), "test");
cpSync(join(ROOT, "test"), copy, { recursive: true });
symlinkSync(join(ROOT, "node_modules/fast-check"), join(copy, "../node_modules/fast-check"));
for (const file of new Bun.Glob("{spmd,support}/*.ts").scanSync({ cwd: copy, absolute: true })) {
  const entryPoint = /"\.\.\/\.\.\/src(\/training|\/horovod|\/testing|)\/index\.ts"/g;
  writeFileSync(file, readFileSync(file, "utf8").replace(entryPoint, '"phyllo$1"'));
}

// Beside the copy is only the folder of src/ that holds no runtime, so a suite that imports from another fails.
cpSync(join(ROOT, "src/base"), join(copy, "../src/base"), { recursive: true });
for (const name of SUITES) runSuite(join(copy, `spmd/${name}.ts`), { name, pes: 3 });
