// Writes the constants that the addon declares into a folder, as TypeScript. scripts/constants runs this.
import type * as Addon from "../src/native/binding.d.ts";

// Not through src/native/index.ts, which may import the very files that are to be written.
const addon: typeof Addon = require(`../src/native/phyllo.linux-${process.arch}-gnu.node`);

const upperSnake = (name: string): string =>
  name
    .replace(/([a-z\d])([A-Z])/g, "$1_$2")
    .replaceAll("-", "_")
    .toUpperCase();
const lowerCamel = (name: string): string => name[0].toLowerCase() + name.slice(1);

function moduleOf(file: string, constants: Addon.DeclaredConstant[]): string {
  const sources = [...new Set(constants.map(({ source }) => source))];
  const lines = [`// Written by scripts/constants from ${sources.join(" and ")}. Do not edit.`];
  for (const { name, value, isVariant } of constants) {
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new Error(`${name} in "${file}" is too large for a number`);
    lines.push(`export const ${isVariant ? upperSnake(`${file}_${name}`) : name} = ${value};`);
  }
  const variants = constants.filter(({ isVariant }) => isVariant);
  if (variants.some(({ value }, position) => value !== position)) throw new Error(`"${file}" names two enums`);
  if (variants.length > 0) {
    const names = variants.map(({ name }) => `"${lowerCamel(name)}"`).join(", ");
    lines.push(`export const ${upperSnake(file)}_NAMES = [${names}] as const;`);
  }
  return `${lines.join("\n")}\n`;
}

for (const [file, constants] of Map.groupBy(addon.declaredConstants(), ({ file }) => file)) {
  await Bun.write(`${process.argv[2]}/${file}.ts`, moduleOf(file, constants));
}
