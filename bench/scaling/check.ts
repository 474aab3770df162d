// Checks the cost model against real jobs. Given a page, it also rewrites that page's generated part.
//   bun bench/scaling/check.ts [docs/scaling.md]
import { tmpdir } from "node:os";
import { join } from "node:path";
import { formatBytes } from "../../src/base/format.ts";
import { launch } from "../harness/ours.ts";
import { describeMachine, hasGeneratedPart, replaceGenerated } from "../report/files.ts";
import { markdownTable } from "../report/table.ts";
import type { Counts } from "./count.ts";
import { operations, type Traffic } from "./operations.ts";

const MEASURED = [2, 3, 4, 8, 12, 16, 32, 48, 64];
const PROJECTED = [64, 256, 1024, 10_000];
/** The model takes the tree to be full, which it is for a power of two. Elsewhere a PE may have two partners. */
const UNEVEN_SLACK = { frames: 2, bytes: 1.25 };

export async function countOn(pes: number): Promise<Counts> {
  const options = { pes, quick: false, peers: false, scratch: tmpdir() };
  return JSON.parse(await launch(options, [join(import.meta.dir, "count.ts")], { transport: "fabric" }).finish());
}

/** One line for each count that the model does not allow. */
export function disagreements(pes: number, { traffic }: Counts): string[] {
  const isFull = Number.isInteger(Math.log2(pes));
  return operations.flatMap(({ name, model, isBound }, i) =>
    (["frames", "bytes"] as const).flatMap((what) => {
      const [counted, predicted] = [traffic[i][what], model(pes)[what]];
      const agrees =
        isFull && !isBound ? counted === predicted : counted <= (isFull ? 1 : UNEVEN_SLACK[what]) * predicted;
      return agrees ? [] : [`${name} on ${pes} PEs sent ${counted} ${what}, but the model has ${predicted}`];
    }),
  );
}

function report(runs: Counts[]): string {
  const heads = (sizes: number[]) => sizes.map((pes) => `${pes.toLocaleString("en-US")} PEs`);
  const cell = ({ frames, bytes }: Traffic) => `${frames.toLocaleString("en-US")} / ${formatBytes(bytes)}`;
  const counted = operations.map(({ name, model }, i) => [
    name,
    ...MEASURED.map((pes, run) => {
      const [real, predicted] = [cell(runs[run].traffic[i]), cell(model(pes))];
      return real === predicted ? real : `${real} (${predicted})`;
    }),
  ]);
  const projected = operations.map(({ name, model }) => [
    name,
    ...PROJECTED.map((pes) => `${model(pes).rounds} / ${cell(model(pes))}`),
  ]);
  const states = [
    ["idle", "After a barrier"],
    ["connected", "After a message to every PE"],
  ] as const;
  const mebibytes = (bytes: number) => `${Math.round(bytes / 2 ** 20).toLocaleString("en-US")} MiB`;
  const [first, last] = [MEASURED.indexOf(16), MEASURED.length - 1];
  const slope = (runs[last].memory.connected - runs[first].memory.connected) / (MEASURED[last] - MEASURED[first]);
  const extended = PROJECTED.slice(1).map((pes) => runs[last].memory.connected + slope * (pes - MEASURED[last]));
  return [
    `### Measured\n\nOn ${describeMachine()}, with every pair over \`tcp;ofi_rxm\`.`,
    "Frames / bytes that the busiest PE sent or read. Where the model differs, its figures follow in brackets.",
    markdownTable(["Operation", ...heads(MEASURED)], counted),
    "Resident memory of the largest PE, with Bun and libfabric:",
    markdownTable(
      ["", ...heads(MEASURED)],
      states.map(([key, name]) => [name, ...runs.map(({ memory }) => mebibytes(memory[key]))]),
    ),
    "### Projected\n\nThese come from the model, and no job past 64 PEs was run. Rounds / frames / bytes:",
    markdownTable(["Operation", ...heads(PROJECTED)], projected),
    `From 16 to 64 PEs, each further peer in contact added ${formatBytes(Math.round(slope))} to a PE. That slope is rough, as it rests on a few MiB. If it holds:`,
    markdownTable(["", ...heads(PROJECTED.slice(1))], [[states[1][1], ...extended.map(mebibytes)]]),
  ].join("\n\n");
}

if (import.meta.main) {
  const [page] = process.argv.slice(2);
  if (page && !hasGeneratedPart(page)) throw new Error(`${page} is not a page with a generated part`);
  const runs: Counts[] = [];
  for (const pes of MEASURED) {
    runs.push(await countOn(pes));
    const problems = disagreements(pes, runs[runs.length - 1]);
    console.log(problems.join("\n") || `${pes} PEs agree with the model`);
    if (problems.length > 0) process.exitCode = 1;
  }
  if (page && !process.exitCode) replaceGenerated(page, report(runs));
}
