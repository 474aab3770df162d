// Reads a configuration file, and checks a configuration against its schema.
import { readFileSync, statSync } from "node:fs";
import type { z } from "zod";
import { DistributedError } from "../../base/errors.ts";
import { formatBytes, show } from "../../base/format.ts";

/** A limit is needed because the YAML parser's time is quadratic in the number of keys. */
const LARGEST_FILE = 64 * 1024;

/** `source` is a file's path, or says where else the value came from. */
export function configError(source: string, problem: string, cause?: unknown): DistributedError {
  return new DistributedError("configuration", `${source}: ${problem}`, cause ? { cause } : {});
}

// Bun's own JSON and YAML parsers name no line in their errors. These are loaded at first use, as most jobs have no
// such file.
const json5 = (): typeof import("json5") => require("json5");
const yaml = (): typeof import("yaml") => require("yaml");

const PARSERS = {
  JSON: (text: string): unknown => json5().parse(text),
  TOML: (text: string): unknown => Bun.TOML.parse(text),
  YAML: (text: string): unknown => yaml().parse(text, { merge: true, logLevel: "error" }),
};

/** A name that ends in .json means JSON, with comments allowed, one in .toml TOML, and any other YAML. */
export function readConfigFile(path: string): unknown {
  const format = /\.json$/i.test(path) ? "JSON" : /\.toml$/i.test(path) ? "TOML" : "YAML";
  try {
    if (statSync(path).size > LARGEST_FILE) throw new Error(`it is larger than ${formatBytes(LARGEST_FILE)}`);
    const text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
    if (text.trim() === "") throw new Error("it is empty");
    // The YAML parser does not end a line at a lone CR, so a comment would swallow the rest of the file.
    return PARSERS[format](text.replaceAll(/\r\n?/g, "\n"));
  } catch (cause) {
    throw configError(path, `could not read it as ${format} in UTF-8: ${(cause as Error).message}`, cause);
  }
}

export function validate<Schema extends z.ZodType>(schema: Schema, value: unknown, source: string): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues.map((issue) => {
    if (issue.code === "unrecognized_keys") {
      const keys = issue.keys.map((key) => [...issue.path, key].join("."));
      return `there is no setting ${keys.join(" or ")} (the keys there are ${issue.message})`;
    }
    const found = issue.path.reduce((parent, key) => (parent as Record<PropertyKey, unknown>)[key], value);
    return `${issue.path.join(".") || "the whole"} must be ${issue.message}, but is ${show(found)}`;
  });
  throw configError(source, problems.join("; "));
}
