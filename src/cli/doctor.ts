import { toggle } from "../base/settings-types.ts";
import { type Check, examine } from "./doctor-checks.ts";
import { describeFlags, environmentWith, type Flag, parseFlags, SETTING_FLAGS, usageError } from "./flags.ts";

const CHECKED = ["pes", "transport", "provider", "domain", "interface", "heap-size", "heap-mode"];
const FLAGS: readonly Flag[] = [
  { flag: "json", type: toggle, help: "Print the report as one JSON object" },
  ...SETTING_FLAGS.filter(({ flag }) => CHECKED.includes(flag)),
];

const HELP = `Usage: phyllo doctor [flags]

Checks that this host can run a job with these settings, and says how to fix what is wrong.
The status is 1 if there is a problem, and 0 if there are warnings at most.

${describeFlags(FLAGS)}`;

function print({ name, status, detail, fix }: Check): void {
  const head = `${status.padEnd(9)}${name.padEnd(20)}`;
  console.log(head + (fix ? `${detail}\nFix: ${fix}` : detail).replaceAll("\n", `\n${" ".repeat(head.length)}`));
}

export async function main(args: string[]): Promise<number> {
  const { help, values, rest } = parseFlags(args, FLAGS);
  if (help) {
    console.log(HELP);
    return 0;
  }
  if (rest.length > 0) throw usageError(`doctor takes only flags, not ${rest[0]}`);
  const json = toggle.parse(values.json);
  const checks: Check[] = [];
  for await (const check of examine(environmentWith(values))) {
    checks.push(check);
    if (!json) print(check);
  }
  const healthy = checks.every(({ status }) => status !== "problem");
  if (json) console.log(JSON.stringify({ healthy, checks }, null, 2));
  return healthy ? 0 : 1;
}
