// A run as files: JSON, plots, and the generated part of a Markdown page.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem } from "node:os";
import { basename, join } from "node:path";
import type { Result } from "../harness/measure.ts";
import { plotSweeps, plotTargets } from "./plots.ts";
import { cellsOf, HEADINGS, markdownTable, tally } from "./table.ts";

export interface Run {
  command: string;
  machine: string;
  groups: Record<string, Result[]>;
}

const GENERATED = /(<!-- generated -->)[\s\S]*(<!-- end of generated -->)/;

export function describeMachine(): string {
  const hardware = `${cpus()[0].model.trim()}, ${availableParallelism()} cores, ${Math.round(totalmem() / 2 ** 30)} GiB`;
  const version = (tool: string, pattern: RegExp, name: string) => {
    const found = Bun.which(tool) && pattern.exec(Bun.spawnSync([tool, "--version"]).stdout.toString());
    return found ? [`${name} ${found[1]}`] : [];
  };
  const libraries = [
    ...version("ompi_info", /Open MPI v(\S+)/, "Open MPI"),
    ...version("fi_info", /libfabric: (\S+)/, "libfabric"),
  ];
  return `${hardware}; ${[`Bun ${Bun.version}`, ...libraries].join(", ")}`;
}

/** Writes results.json and the plots, and returns the names of the plots. */
export function writeFiles(run: Run, folder: string): string[] {
  mkdirSync(folder, { recursive: true });
  const shorten = (_: string, value: unknown) =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(4)) : value;
  writeFileSync(join(folder, "results.json"), `${JSON.stringify(run, shorten)}\n`);
  const plots = [
    ["targets", plotTargets(Object.values(run.groups).flat())],
    ...Object.entries(run.groups).map(([group, results]) => [group, plotSweeps(`${group}: time by size`, results)]),
  ].filter((plot): plot is [string, string] => plot[1] !== undefined);
  for (const [name, svg] of plots) writeFileSync(join(folder, `${name}.svg`), svg);
  return plots.map(([name]) => name);
}

export function hasGeneratedPart(page: string): boolean {
  return page.endsWith(".md") && existsSync(page) && GENERATED.test(readFileSync(page, "utf8"));
}

export function replaceGenerated(page: string, content: string): void {
  writeFileSync(
    page,
    readFileSync(page, "utf8").replace(GENERATED, (_, begin, end) => `${begin}\n\n${content}\n\n${end}`),
  );
}

/** Rewrites the generated part of a page. The JSON and the plots go in a folder that has the page's name. */
export function writePage(run: Run, page: string): void {
  const folder = page.replace(/\.md$/, "");
  const plots = writeFiles(run, folder);
  const image = (name: string) => (plots.includes(name) ? [`![${name}](${basename(folder)}/${name}.svg)`] : []);
  const sections = Object.entries(run.groups).flatMap(([group, results]) => [
    `### ${group[0].toUpperCase()}${group.slice(1)}`,
    ...image(group),
    markdownTable(HEADINGS, results.flatMap(markdownRows)),
    ...results.flatMap(({ name, note, error }) => (note || error ? [`\`${name}\`: ${error ? "failed" : note}.`] : [])),
  ]);
  const summary = `From \`${run.command}\` on ${run.machine}. ${tally(Object.values(run.groups).flat())}`;
  const samples = `Every sample is in [results.json](${basename(folder)}/results.json).`;
  replaceGenerated(page, [`${summary} ${samples}`, ...image("targets"), ...sections].join("\n\n"));
}

function markdownRows(result: Result): string[][] {
  return result.points.map((point, i) =>
    cellsOf(result, point).with(0, i === 0 ? `\`${result.name}\`: ${result.title}` : ""),
  );
}
