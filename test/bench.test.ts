import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { measure } from "../bench/harness/measure.ts";
import { custom } from "../bench/harness/ours.ts";
import { CLI } from "./support/jobs.ts";
import { WIDE } from "./support/matrix.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-bench-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

function bench(...args) {
  const { exitCode, stdout, stderr } = Bun.spawnSync([process.execPath, CLI, "bench", ...args], {
    env: { ...process.env, PHYLLO_TEST_ANY_ADDON: "1" },
    timeout: 60_000,
  });
  return { exitCode, stdout: `${stdout}`, stderr: `${stderr}` };
}

if (WIDE) {
  test("a quick run gives a table, JSON, plots and a page", () => {
    const page = join(folder, "figures.md");
    writeFileSync(page, "before\n<!-- generated -->\nstale\n<!-- end of generated -->\nafter\n");
    const { exitCode, stdout, stderr } = bench("put", "fetch-add-fabric", "--quick", "--json", "--page", page);
    expect(exitCode, stderr).toBe(0);
    expect(stderr).toMatch(/^put +1 MiB .*GB\/s/m);

    const [atomic, put] = JSON.parse(stdout).groups.regions;
    // libfabric's headers come with the basic set-up, so this peer is always there.
    expect(atomic.points[0].ratio.samples).toHaveLength(3);
    expect(put.points.map(({ size }) => size)).toEqual([8, 512, 4096, 2 ** 15, 2 ** 18, 2 ** 20]);

    expect(readFileSync(page, "utf8")).toMatch(/^before\n<!-- generated -->\n\nFrom .*figures\/regions.svg.*after\n$/s);
    expect(readFileSync(join(folder, "figures/targets.svg"), "utf8")).toContain("fetch-add-fabric");
  }, 60_000);
}

test("a job that fails is reported, and fails the run", () => {
  const { exitCode, stdout } = bench("put-fabric", "--quick", "--provider", "absent");
  expect(exitCode).toBe(1);
  expect(stdout).toMatch(/FAILED: .*absent/s);
}, 60_000);

test.each([
  [["barier"], "Did you mean barrier?"],
  [["put", "--size", "3"], "none of those rows has the size 3"],
  [["--bale", folder], "no built histo"],
  [["--page", "absent.md"], "must be a .md file"],
])("%j is refused before anything runs", (args, problem) => {
  expect(bench(...args)).toEqual({ exitCode: 2, stdout: "", stderr: expect.stringContaining(problem) });
});

test("the sides take turns, and the median of the rounds' ratios meets or misses the target", async () => {
  const turns = [];
  const scripted = (label, figures) =>
    custom(label, async () => {
      turns.push(label);
      figures.push(figures.shift());
      return figures.at(-1);
    });
  const sides = { ours: scripted("a", [99, 1, 8, 6]), peer: scripted("b", [99, 4, 2, 12]) };
  const row = {
    ...sides,
    name: "",
    title: "",
    pace: "run",
    sizes: [1, 2],
    targets: { 1: { ratio: 0.5 }, 2: { ratio: 0.4 } },
  };
  const { points } = await measure(row, { pes: 2, rounds: 3 });
  expect(turns.slice(0, 8).join("")).toBe("ababbaab");
  expect(points[0].ratio).toMatchObject({ median: 0.5, min: 0.25, max: 4 });
  expect(points.map(({ met }) => met)).toEqual([true, false]);
});
