// The command line of `phyllo bench`.
import { mkdirSync, statSync } from "node:fs";
import { count, size, text, toggle } from "../src/base/settings-types.ts";
import { didYouMean } from "../src/base/suggest.ts";
import { type CommandLine, describeFlags, type Flag, parseFlags, usageError } from "../src/cli/flags.ts";
import { findBale } from "./harness/bale.ts";
import { MiB, type Options, type Row } from "./harness/row.ts";
import { hasGeneratedPart } from "./report/files.ts";
import { groups, rows } from "./rows/index.ts";

const FLAGS: Flag[] = [
  { flag: "list", type: toggle, help: "Show the rows, and run nothing" },
  { flag: "size", type: size, help: "Run only this size, such as 8, 1MiB or 1e6" },
  { flag: "quick", type: toggle, help: "Take fewer and shorter samples, with no sweep past 1 MiB and no long rows" },
  { flag: "rounds", type: count(1, 1000), help: "How many samples to take of each side; 5 or 15 for most rows" },
  { flag: "no-peers", type: toggle, help: "Run no other library" },
  { flag: "bale", type: text("DIR"), help: "Compare with bale's histo, ig and randperm, built under DIR" },
  { flag: "pes", short: "n", type: count(2, 4096), default: 2, help: "How many PEs each job has" },
  { flag: "provider", type: text("NAME"), help: "The libfabric provider; on one host, tcp;ofi_rxm if not given" },
  { flag: "domain", type: text("NAME"), help: "The libfabric domain" },
  { flag: "launcher", type: text("COMMAND"), help: "Start the PEs with this command, such as 'srun -N 2 -n 2'" },
  { flag: "json", type: toggle, help: "Print the results as JSON, and the table to standard error" },
  { flag: "out", type: text("DIR"), help: "Write results.json and SVG plots to DIR" },
  { flag: "page", type: text("FILE.md"), help: "Rewrite the generated part of a page, with its files in FILE/" },
];

export const HELP = `Usage: phyllo bench [flags] [ROW...]

Times Phyllo beside Open MPI, OpenSHMEM, libfabric and bale. A ROW is the name of a row or
of a group, or a pattern such as '*-fabric'. With none, every row runs.

${describeFlags(FLAGS)}

The exit status is 1 if a row fails. A missed target is only reported.`;

export interface Request {
  options: Omit<Options, "scratch">;
  selected: [group: string, row: Row][];
  list: boolean;
  json: boolean;
  out?: string;
  page?: string;
}

/**
 * Returns undefined for --help. Every argument is checked here, so that a mistake does not surface after a long run.
 */
export function parseRequest(args: string[]): Request | undefined {
  const values: CommandLine["values"] = {};
  const patterns: string[] = [];
  for (let words = args; words.length > 0; ) {
    const line = parseFlags(words, FLAGS);
    if (line.help) return undefined;
    Object.assign(values, line.values);
    patterns.push(...line.rest.slice(0, 1));
    words = line.rest.slice(1);
  }
  const { bale, launcher, provider, domain, out, page } = values;
  if (bale && !(statSync(bale, { throwIfNoEntry: false })?.isDirectory() && findBale(bale, "histo"))) {
    throw usageError(`--bale: there is no built histo under ${bale}`);
  }
  if (launcher && values.pes) throw usageError("give the number of PEs in the --launcher command, not by --pes");
  if (page && !hasGeneratedPart(page)) {
    throw usageError(`--page: ${page} must be a .md file with <!-- generated --> and <!-- end of generated --> in it`);
  }
  try {
    if (out) mkdirSync(out, { recursive: true });
  } catch (error) {
    throw usageError(`--out: ${(error as Error).message}`);
  }
  const [list, json, quick, alone] = ["list", "json", "quick", "no-peers"].map(
    (flag) => toggle.parse(values[flag]) === true,
  );
  const rounds = values.rounds ? Number(values.rounds) : undefined;
  const pes = Number(values.pes ?? 2);
  const options = {
    pes,
    rounds,
    quick,
    peers: !alone,
    bale,
    launcher: launcher?.trim().split(/\s+/),
    provider,
    domain,
  };
  return { options, selected: selectRows(patterns, size.parse(values.size), quick), list, json, out, page };
}

function selectRows(patterns: string[], wanted: number | undefined, quick: boolean): Request["selected"] {
  const all = Object.entries(groups).flatMap(([group, members]) => members.map((row) => [group, row] as const));
  const matches = (pattern: string, [group, row]: (typeof all)[number]) =>
    pattern === group || new Bun.Glob(pattern).match(row.name);
  const unknown = patterns.find((pattern) => !all.some((entry) => matches(pattern, entry)));
  if (unknown !== undefined) {
    const hint = didYouMean(unknown, [...Object.keys(groups), ...rows.map(({ name }) => name)]);
    throw usageError(`no row matches ${unknown}.${hint || " --list shows them."}`);
  }
  const keeps = ({ counts }: Row, size: number) => (wanted ? size === wanted : !quick || counts || size <= MiB);
  const selected = all
    .filter((entry) => patterns.length === 0 || patterns.some((pattern) => matches(pattern, entry)))
    .map(([group, row]): [string, Row] => [group, { ...row, sizes: row.sizes?.filter((size) => keeps(row, size)) }])
    .filter(([, { sizes }]) => sizes?.length !== 0);
  if (selected.length === 0) throw usageError(`none of those rows has the size ${wanted}. --list shows their sizes.`);
  return selected;
}
