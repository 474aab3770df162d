// Writes dist/: src/ as bytecode, from which an installed package starts in half the time. It needs only Bun.
//
// Loading a bundle costs time by its size, so the library is two: `core` for every job, and `extras` for some. No
// module is in both, and so a process has one runtime. `command` is `phyllo run`, which is a process of its own.
import { readFileSync, rmSync } from "node:fs";
import { dirname, join, relative } from "node:path";

const SRC = join(import.meta.dir, "../src");
const DIST = join(import.meta.dir, "../dist");
const ENTRY_POINTS = ["index.ts", "training/index.ts", "horovod/index.ts", "testing/index.ts", "launcher/index.ts"];
/** `command` borrows this from `extras`, as few jobs use etcd. */
const ETCD = "launcher/etcd/index.ts";
const EXTRAS = /^(training|horovod|testing|launcher)\/|^bootstrap\/(rendezvous\/|elastic-link|pmix)/;

const homeOf = (module: string): string => (EXTRAS.test(module) ? "extras" : "core");
const sourceOf = (module: string): string => readFileSync(join(SRC, module), "utf8");
const transpiler = new Bun.Transpiler({ loader: "ts" });

/** The library's modules that an entry point or another bundle asks for. */
function offeredModules(): string[] {
  const [reached, offered] = [new Set(ENTRY_POINTS), new Set([...ENTRY_POINTS, ETCD])];
  for (const module of reached) {
    for (const { path } of transpiler.scanImports(sourceOf(module))) {
      if (!path.startsWith(".")) continue;
      const imported = join(dirname(module), path);
      reached.add(imported);
      if (homeOf(imported) !== homeOf(module)) offered.add(imported);
    }
  }
  return [...offered];
}

function exportsOf(module: string): string[] {
  const source = sourceOf(module);
  if (/^export (let|var|\*|default)/m.test(source)) throw new Error(`${module} must export only named constants`);
  return transpiler.scan(source).exports;
}

/** What stands for a module of the other bundle. Its exports are constants, which cost the JIT nothing to read. */
function standIn(module: string): string {
  // Under other names, lest the bundler rename a function of this bundle to make room.
  const lines = exportsOf(module).map((name) => `const $${name} = borrowed.${name}; export { $${name} as ${name} };`);
  return [`const borrowed = require("./${homeOf(module)}.cjs").offers["${module}"]();`, ...lines].join("\n");
}

/** Offers a module that is evaluated with its bundle, which is the quicker way if it is sure to be needed. */
function eagerly(module: string, index: number): string {
  const fields = exportsOf(module).map((name) => `${name}: m${index}.${name}`);
  return `import * as m${index} from "./${module}"; offers["${module}"] = () => ({ ${fields.join(", ")} });`;
}

/** Offers a module that is evaluated when it is first asked for. */
const lazily = (module: string): string => `offers["${module}"] = () => require("./${module}");`;

function bundle(name: string, offers: string[], holds: (module: string) => boolean): Promise<unknown> {
  const table = join(SRC, `${name}.bundle.js`);
  const borrow: Bun.BunPlugin["setup"] = (build) => {
    build.onResolve({ filter: /\.cjs$/ }, ({ path }) => ({ path, external: true }));
    build.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      const module = relative(SRC, path);
      return holds(module) ? undefined : { contents: standIn(module), loader: "js" };
    });
  };
  return Bun.build({
    entrypoints: [table],
    files: { [table]: ["export const offers = {};", ...offers].join("\n") },
    plugins: [{ name: "borrow", setup: borrow }],
    outdir: DIST,
    naming: `${name}.cjs`,
    target: "bun",
    packages: "external",
    // Bun loads bytecode only for CommonJS, which is not strict unasked.
    format: "cjs",
    bytecode: true,
    banner: '"use strict";',
    // It would else be fixed at this machine's path.
    define: { "import.meta.dir": "module.path" },
    minify: { whitespace: true },
    sourcemap: "linked",
  });
}

// The old files may be hard links into Bun's cache, and so must not be written over.
rmSync(DIST, { recursive: true, force: true });
const offered = offeredModules();
for (const name of ["extras", "core"]) {
  const holds = (module: string): boolean => homeOf(module) === name;
  await bundle(name, offered.filter(holds).map(name === "core" ? eagerly : lazily), holds);
}
await bundle("command", [eagerly("cli/commands.ts", 0)], (module) => module !== ETCD);
// For `phyllo doctor`.
await Bun.write(join(DIST, "bun-version"), Bun.version);
