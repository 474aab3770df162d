import { expect, test } from "bun:test";
import { dirname, join, relative } from "node:path";
import { ROOT } from "./support/jobs.ts";

/** Each imports only from those before it. index.ts is the entry point of `phyllo`. */
const ORDER = [
  "base",
  "native",
  "codec",
  "runtime",
  "messages",
  "collectives",
  "memory",
  "containers",
  "launch",
  "world",
  "index.ts",
  "training",
  "horovod",
  "testing",
  "cli",
];

const SRC = join(ROOT, "src");
const paths = [...new Bun.Glob("**/*.ts").scanSync(SRC)].filter((path) => !path.endsWith(".d.ts"));
const sources = await Promise.all(paths.map(async (path) => ({ path, text: await Bun.file(join(SRC, path)).text() })));
const layerOf = (path) => path.split("/")[0];

/** Imports of types count too, and Bun's own scanner drops those. */
function importsOf({ path, text }) {
  const pattern = /(?:^(?:import |export |\})[^"\n]*|\b(?:import|require)\()"(\.[^"]*|phyllo(?:\/\w+)?)"[;)]/gm;
  const specifiers = [...text.matchAll(pattern)].map(([, name]) => name);
  return specifiers.map((name) =>
    name.startsWith(".")
      ? relative(SRC, join(SRC, dirname(path), name))
      : join(name.slice("phyllo/".length), "index.ts"),
  );
}

test("every folder of src has a place in the order", () => {
  expect(paths.filter((path) => !ORDER.includes(layerOf(path)))).toEqual([]);
});

test("a folder imports only from those before it", () => {
  const edges = sources.flatMap((source) => importsOf(source).map((target) => [source.path, target]));
  expect(edges).toContainEqual(["launch/join.ts", "base/errors.ts"]);
  expect(edges.filter(([from, to]) => ORDER.indexOf(layerOf(to)) > ORDER.indexOf(layerOf(from)))).toEqual([]);
});

test("only one file asks where it lies, as a bundle moves them all", () => {
  const askers = sources.filter(({ text }) => /import\.meta|__dirname|__filename/.test(text));
  expect(askers.map(({ path }) => path)).toEqual(["base/package.ts"]);
});

test("the benchmarks take from src/ nothing that would load a second runtime beside the bundled one", async () => {
  const files = [...new Bun.Glob("bench/**/*.ts").scanSync({ cwd: ROOT, absolute: true })];
  const texts = await Promise.all(files.map((file) => Bun.file(file).text()));
  expect(texts.flatMap((text) => text.match(/\/src\/(?!base\/|cli\/flags)[\w/-]+\.ts"/g) ?? [])).toEqual([]);
});

test("only src/native loads native code", () => {
  const loaders = sources.filter(({ text }) => /\.node["`]|bun:ffi|dlopen\(/.test(text));
  expect(loaders.map(({ path }) => path)).toEqual(["native/index.ts"]);
});
