import { describe, expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { circlesOf, readSources, rustGraph, typeScriptGraph, violationsOf } from "./support/imports.ts";
import { ROOT } from "./support/jobs.ts";

/** The folders of src. Each imports only from those before it. `index` is the entry point of `phyllo`. */
const TYPESCRIPT_ORDER = [
  "base",
  "native",
  "codec",
  "runtime",
  "messages",
  "collectives",
  "memory",
  "containers",
  "algorithms",
  "bootstrap",
  "world",
  "index",
  "training",
  "horovod",
  "launcher",
  "testing",
  "cli",
];

/** The top modules of phyllo-core, likewise. */
const CORE_ORDER = [
  "registry",
  "process",
  "pmix",
  "memory",
  "transport",
  "comm",
  "ports",
  "rma",
  "aggregate",
  "collectives",
  "containers",
  "algorithms",
  "world",
  "lib",
];

const src = await readSources(join(ROOT, "src"), "**/*.ts");
src.delete("native/binding.d.ts");
const filesWith = (pattern: RegExp): string[] =>
  [...src].filter(([, text]) => pattern.test(text)).map(([path]) => path);
const crateGraph = async (crate: string) => rustGraph(await readSources(join(ROOT, "crates", crate, "src"), "**/*.rs"));

test("each folder of src imports only from those before it", () => {
  const graph = typeScriptGraph(src, ".");
  expect(graph.get("native/index.ts")).toContain("base/errors.ts");
  expect(violationsOf(graph, TYPESCRIPT_ORDER)).toEqual([]);
});

test("no TypeScript files import each other in a circle", async () => {
  const sources = await readSources(ROOT, "{bench,examples,scripts,src,test}/**/*.ts");
  expect(sources.keys()).toContain("src/index.ts");
  expect(circlesOf(typeScriptGraph(sources))).toEqual([]);
});

test("each top module of phyllo-core imports only from those before it", async () => {
  const graph = await crateGraph("phyllo-core");
  expect(graph.get("world.rs")).toContain("registry.rs");
  expect(violationsOf(graph, CORE_ORDER)).toEqual([]);
});

test.each(readdirSync(join(ROOT, "crates")))("no files of %s import each other in a circle", async (crate) => {
  expect(circlesOf(await crateGraph(crate))).toEqual([]);
});

test("only one file asks where it lies, as a bundle moves them all", () => {
  expect(filesWith(/import\.meta|__dirname|__filename/)).toEqual(["base/package.ts"]);
});

test("the benchmarks take from src/ nothing that would load a second runtime beside the bundled one", async () => {
  const imports = [...typeScriptGraph(await readSources(ROOT, "bench/**/*.ts"), "phyllo").values()];
  expect(imports.flatMap((files) => [...files]).filter((file) => /^src\/(?!base\/|cli\/flags)/.test(file))).toEqual([]);
});

test("only src/native loads native code", () => {
  expect(filesWith(/\.node["`]|bun:ffi|dlopen\(/)).toEqual(["native/index.ts"]);
});

describe("the checker", () => {
  const rust = (files: Record<string, string>) =>
    rustGraph(new Map(Object.entries({ "lib.rs": "mod a; mod b;", "b.rs": "use crate::a::A; struct B;", ...files })));

  test.each([
    'import { b } from "./b.ts";',
    'import type { B } from "./b.ts";',
    'import {\n  b,\n} from "./b.ts";',
    'import "./b.ts";',
    'export * from "./b.ts";',
    'const b = () => import("./b.ts");',
    'const b = () => require("./b.ts");',
    'type B = import("./b.ts").B;',
  ])("finds a circle through %j", (text) => {
    const sources = new Map(Object.entries({ "x/a.ts": text, "x/b.ts": 'import "../x/a.ts";' }));
    expect(circlesOf(typeScriptGraph(sources))).toEqual(["x/a.ts → x/b.ts → x/a.ts"]);
  });

  test.each([
    "use crate::b::B;",
    "use super::b::B as C;",
    "use crate::{a, b::{self, B}};",
    "use crate::b; fn f() { b::B::new() }",
    "use crate::b::{self as c}; fn f(_: c::B) {}",
    "use crate::b::*;",
    "fn f() { use crate::b::B; }",
    "fn f<'x>(_: &'x crate::b::B) -> char { '\"' }",
    "mod inner { use super::super::b::B; }",
    "mod inner {} use self::super::b::B;",
    "macro_rules! m { () => { $crate::b::B } }",
    "use crate::b::MadeByAMacro;",
    "#[cfg(test)] mod tests { fn f() {} } use crate::b::B;",
    "#[cfg(test)] use x::{y, z}; use crate::b::B;",
  ])("finds a circle through %j", (text) => {
    expect(circlesOf(rust({ "a.rs": `struct A; ${text}` }))).toEqual(["a.rs → b.rs → a.rs"]);
  });

  test.each([
    "// use crate::b::B;",
    "/* use crate::b::B; */",
    'const S: &str = "crate::b::B";',
    'const S: &str = r#"" crate::b::B"#;',
    "use other::b::B;",
    "#[cfg(test)] mod tests { use crate::b::B; }",
  ])("finds none through %j", (text) => {
    expect(circlesOf(rust({ "a.rs": `struct A; ${text}` }))).toEqual([]);
  });

  test.each(["pub use b::B;", "pub use self::b::{B};", "pub use b::*;"])("follows the re-export %j", (text) => {
    const graph = rust({ "lib.rs": `mod a; mod b; ${text}`, "a.rs": "struct A; use crate::B;" });
    expect(circlesOf(graph)).toEqual(["a.rs → b.rs → a.rs"]);
  });

  test("follows an exported macro to its file", () => {
    const b = "use crate::a::A; #[macro_export] macro_rules! m { () => {} }";
    expect(circlesOf(rust({ "a.rs": "struct A; use crate::m;", "b.rs": b }))).toEqual(["a.rs → b.rs → a.rs"]);
  });

  test("finds a circle between a folder's top and its child, but none through a mere re-export", () => {
    const files = { "a/c.rs": "use super::A; fn c() {}", "a/d.rs": "struct A;" };
    const top = "mod c; struct A; fn f() { c::c() }";
    expect(circlesOf(rust({ ...files, "a/mod.rs": top }))).toEqual(["a/mod.rs → a/c.rs → a/mod.rs"]);
    expect(circlesOf(rust({ ...files, "a/mod.rs": "mod c; mod d; pub use c::c; pub use d::A;" }))).toEqual([]);
  });

  test("finds an import against the order, and a file with no place in it", () => {
    const graph = rust({ "a.rs": "struct A;" });
    expect(violationsOf(graph, ["a", "b", "lib"])).toEqual([]);
    expect(violationsOf(graph, ["b", "a"])).toEqual(["lib.rs has no place in the order", "b.rs imports a.rs"]);
  });
});
