// Runs every example, and every complete program of the manual: a ```ts block that begins with `import`.
import { describe, expect, test } from "bun:test";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { installedProject } from "./support/installed.ts";
import { ROOT, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";
import { runBun } from "./support/processes.ts";

const project = installedProject();
writeFileSync(join(project, "genome.fa"), `>small\n${"GATTACA".repeat(100)}\n`);
writeFileSync(join(project, "edges.txt"), "1 2\n2 3\n3 1\n");

/** For the examples that need input, or that would take long without arguments. */
const ARGUMENTS = {
  "graph.ts": ["edges.txt"],
  "kmer-count.ts": ["genome.fa", "-k", "4"],
  "train-digits.ts": ["--epochs", "1", "--samples", "200"],
};

const read = (pattern) =>
  [...new Bun.Glob(pattern).scanSync(ROOT)]
    .toSorted()
    .map((path) => ({ path, text: readFileSync(join(ROOT, path), "utf8") }));

function expectSuccess({ exitCode, stderr }) {
  expect(exitCode, stderr).toBe(0);
}

describe("examples", () => {
  const files = read("examples/*.ts");
  const programs = files.filter(({ path }) => !files.some(({ text }) => text.includes(`"./${basename(path)}"`)));

  test("are found", () => expect(programs.map(({ path }) => path)).toContain("examples/kmer-count.ts"));
  test.each(
    byMatrix(
      ["examples/histogram.ts"],
      programs.map(({ path }) => path),
    ),
  )("%s runs on 2 PEs", async (path) => {
    expectSuccess(await runJob(path, { args: ARGUMENTS[basename(path)], cwd: project }));
  });
});

describe("the manual", () => {
  // A block may name its file after the language, for another block of its page to use.
  const blocks = [...read("README.md"), ...read("docs/*.md")].flatMap(({ path, text }) =>
    [...text.matchAll(/^```ts ?(\S*)\n(import .*?)^```/gms)].map(({ 1: name, 2: code, index }) => {
      const line = text.slice(0, index).split("\n").length;
      const folder = join(project, basename(path));
      const file = join(folder, name || `line-${line}.ts`);
      mkdirSync(folder, { recursive: true });
      writeFileSync(file, code);
      return [`${path}:${line}`, file, folder];
    }),
  );

  test("has programs", () => expect(blocks.length).toBeGreaterThan(2));
  test.each(blocks)("%s runs on 2 PEs", async (_, file, cwd) => {
    expectSuccess(await (file.endsWith(".test.ts") ? runBun(["test", file], { cwd }) : runJob(file, { cwd })));
  });
});
