// `phyllo bench`, and `bun run bench` in a checkout.
import { lstatSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { usageError } from "../src/cli/flags.ts";
import { measure } from "./harness/measure.ts";
import { formatSize } from "./report/figures.ts";
import { describeMachine, type Run, writeFiles, writePage } from "./report/files.ts";
import { HEADINGS, tally, terminalLine, terminalLines } from "./report/table.ts";
import { HELP, parseRequest, type Request } from "./request.ts";

/** Runs the rows that `args` select, and resolves to the exit status. */
export async function main(args: string[]): Promise<number> {
  const request = parseRequest(args);
  if (!request || request.list) {
    console.log(request ? listing(request) : HELP);
    return 0;
  }
  refuseQuickAddon();
  const scratch = mkdtempSync(join(tmpdir(), "phyllo-bench-"));
  process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));
  process.on("SIGINT", () => process.exit(130)).on("SIGTERM", () => process.exit(143));

  // The command is published with the results, so the local path of bale is left out of it.
  const command = ["phyllo bench", ...args.map((word) => (word === request.options.bale ? "DIR" : word))].join(" ");
  const run: Run = { command, machine: describeMachine(), groups: {} };
  const print = (text: string) => (request.json ? process.stderr : process.stdout).write(`${text}\n`);
  print(`${run.machine}\n\n${terminalLine(HEADINGS)}`);
  for (const [group, row] of request.selected) {
    const result = await measure(row, { ...request.options, scratch });
    run.groups[group] = [...(run.groups[group] ?? []), result];
    print(terminalLines(result).join("\n"));
  }
  const results = Object.values(run.groups).flat();
  print(`\n${tally(results)} A ratio is Phyllo's cost over the peer's, so lower is better.`);
  if (request.json) await Bun.write(Bun.stdout, `${JSON.stringify(run)}\n`);
  if (request.out) writeFiles(run, request.out);
  if (request.page) writePage(run, request.page);
  return results.some(({ error }) => error) ? 1 : 0;
}

/** Refuses the tests' slow addon, which `scripts/build --quick` installs as a symbolic link. */
function refuseQuickAddon(): void {
  const addon = join(import.meta.dir, `../src/native/phyllo.linux-${process.arch}-gnu.node`);
  if (!lstatSync(addon, { throwIfNoEntry: false })?.isSymbolicLink() || process.env.PHYLLO_TEST_ANY_ADDON) return;
  const fix = "Run scripts/build first, or set PHYLLO_TEST_ANY_ADDON=1 to check only that the rows work.";
  throw usageError(`the addon is a quick build, whose figures would mislead. ${fix}`);
}

function listing({ selected }: Request): string {
  const lines = selected.map(([group, { name, title, sizes, counts }]) => {
    const list = sizes ? ` (${sizes.map((size) => formatSize(size, counts)).join(", ")})` : "";
    return `${group.padEnd(12)} ${name.padEnd(24)} ${title}${list}`;
  });
  return lines.join("\n");
}
