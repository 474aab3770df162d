import { describe, expect, test } from "bun:test";
import { configs, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

function meanTemperature(size, steps) {
  let plate = Array.from({ length: size }, () => new Array(size).fill(0));
  const at = (row, column) => (row < 0 ? 100 : (plate[row]?.[column] ?? 0));
  for (let step = 0; step < steps; step++) {
    plate = plate.map((cells, row) =>
      cells.map(
        (_, column) => (at(row, column - 1) + at(row, column + 1) + at(row - 1, column) + at(row + 1, column)) / 4,
      ),
    );
  }
  return plate.flat().reduce((sum, cell) => sum + cell) / size ** 2;
}

const SIZES = byMatrix([3], [1, 3]);

describe.each(configs(byMatrix(["shm"], ["shm", "tcp"])))("on %s", (config) => {
  test.concurrent.each(SIZES)("the heat stencil on %d PEs matches a serial one", async (pes) => {
    const { stdout, stderr } = await runJob("examples/heat.ts", {
      config,
      pes,
      args: ["--size", "20", "--steps", "75"],
    });
    expect(stdout, stderr).toBe(`mean temperature after 75 steps: ${meanTemperature(20, 75).toFixed(6)}\n`);
  });

  test.concurrent.each(SIZES)("work stealing on %d PEs finds the 724 solutions for 10 queens", async (pes) => {
    const { stdout, stderr } = await runJob("examples/work-stealing.ts", { config, pes, args: ["10"] });
    const shares = stdout.match(/^724 solutions for 10 queens; tasks by PE: (.*)/)?.[1].split(", ");
    // The empty board, 10 with one queen, and 72 with two.
    expect(
      shares?.reduce((sum, share) => sum + Number(share), 0),
      stdout + stderr,
    ).toBe(83);
  });
});
