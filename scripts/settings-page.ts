// Writes docs/settings.md from the table of settings.
import { SETTING_ENTRIES, variableOf } from "../src/base/settings-table.ts";
import { defaultOf, usageOf } from "../src/cli/flags.ts";

export const SETTINGS_PAGE = `${import.meta.dir}/../docs/settings.md`;

const code = (text: string | false | undefined): string => (text ? `\`${text.replaceAll("|", "\\|")}\`` : "");

const rows = SETTING_ENTRIES.map(([name, setting]) => {
  const { only, help } = setting;
  const cells = [only !== "variable" && usageOf(setting), variableOf(setting), !only && name, defaultOf(setting)].map(
    code,
  );
  return `| ${cells.join(" | ")} | ${help} |`;
});

export const settingsPage = (): string => `# Settings

<!-- Written by scripts/settings-page.ts from src/base/settings-table.ts. -->

A flag of \`phyllo run\` overrides the variable, which overrides the option of \`init\`, which overrides the default. Under
\`srun\`, \`mpiexec\` or \`mpirun\` there are no flags, so use the variables. Give every PE the same settings.

| Flag | Variable | Option | Default | Meaning |
|---|---|---|---|---|
${rows.join("\n")}

## Values

| Kind | Written as |
|---|---|
| SIZE | Bytes, or a number and a unit: \`KiB\`, \`MiB\`, \`GiB\` and \`TiB\` (or \`K\`, \`M\`, \`G\` and \`T\`) are powers of 1024, and \`kB\`, \`MB\`, \`GB\` and \`TB\` are powers of 1000. |
| TIME | A number with \`ms\`, \`s\`, \`min\` or \`h\`, or \`never\`. An option takes milliseconds or \`Infinity\`. |
| A switch | The bare flag turns it on, and \`--no-stats\` or \`--stats=false\` off. A variable takes \`1\` or \`0\`, \`true\` or \`false\`. |

An empty variable counts as unset. A bad value, an unknown flag or option, or a variable that is nearly a setting's name
is a configuration error that names it. Any other \`PHYLLO_*\` variable gets a warning and is ignored.
`;

if (import.meta.main) await Bun.write(SETTINGS_PAGE, settingsPage());
