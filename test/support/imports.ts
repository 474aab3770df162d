// Reads which source file imports which, in TypeScript and in Rust, and finds the circles.
import { basename, dirname, join } from "node:path";

/** The text of each file, by its path. */
export type Sources = Map<string, string>;
/** The files that each file imports. */
export type Graph = Map<string, Set<string>>;

export async function readSources(folder: string, pattern: string): Promise<Sources> {
  const paths = [...new Bun.Glob(pattern).scanSync(folder)].sort();
  return new Map(await Promise.all(paths.map(async (path) => [path, await Bun.file(join(folder, path)).text()])));
}

/** The shortest circle through each file that lies on one, as "a → b → a". */
export function circlesOf(graph: Graph): string[] {
  const circles = new Map<string, string>();
  for (const start of graph.keys()) {
    // A breadth-first search: iterating a Map also visits what is added meanwhile.
    const routes = new Map([[start, [start]]]);
    for (const [file, route] of routes) {
      if (graph.get(file)?.has(start)) {
        circles.getOrInsert(route.toSorted().join(), [...route, start].join(" → "));
        break;
      }
      for (const next of graph.get(file) ?? []) routes.getOrInsert(next, [...route, next]);
    }
  }
  return [...circles.values()];
}

/** What breaks `order`, in which each top folder or file may import only those before it. */
export function violationsOf(graph: Graph, order: readonly string[]): string[] {
  const rank = (path: string): number => order.indexOf(path.split("/")[0].replace(/\.[rt]s$/, ""));
  return [...graph].flatMap(([file, imports]) =>
    rank(file) < 0
      ? [`${file} has no place in the order`]
      : [...imports].filter((other) => rank(other) > rank(file)).map((other) => `${file} imports ${other}`),
  );
}

/**
 * Imports of types and lazy imports count, and Bun's own scanner drops the former. `src` is the path of the folder
 * that the package's own name stands for.
 */
export function typeScriptGraph(sources: Sources, src = "src"): Graph {
  const pattern = /(?:^(?:import |export |\})[^"\n]*|\b(?:import|require)\(\s*)"(\.[^"]*|phyllo(?:\/\w+)?)"\s*[;)]/gm;
  const importsOf = (path: string, text: string): string[] =>
    [...text.matchAll(pattern)].map(([, name]) =>
      name.startsWith(".") ? join(dirname(path), name) : join(src, name.slice("phyllo/".length), "index.ts"),
    );
  return new Map([...sources].map(([path, text]) => [path, new Set(importsOf(path, text))]));
}

type Path = string[];

/** A Rust module: a file, or a `mod name { … }` within one. */
class Module {
  readonly children = new Map<string, Module>();
  /** What each `use` calls by which name. */
  readonly aliases = new Map<string, Path>();
  /** What each `use …::*` opens. */
  readonly globs: Path[] = [];
  /** The names of the items declared here. */
  readonly items = new Set<string>();
  /** Every path that the module's code spells out. */
  readonly paths: Path[] = [];

  constructor(
    readonly file: string,
    /** Where the files of its child modules lie. */
    readonly folder: string,
    readonly parent?: Module,
  ) {}
}

const COMMENTS_AND_LITERALS = /\/\/[^\n]*|\/\*.*?\*\/|\b[bc]?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'/gs;
const ITEM_KEYWORDS = new Set(["const", "enum", "fn", "static", "struct", "trait", "type", "union"]);
const NESTING: Record<string, number> = { "{": 1, "(": 1, "[": 1, "}": -1, ")": -1, "]": -1 };

/** Reads one file of a crate, and through its `mod` lines the files below it. */
class RustReader {
  private readonly tokens: string[];
  private at = 0;

  constructor(
    private readonly sources: Sources,
    file: string,
    /** Gets every module that is read. */
    private readonly modules: Module[],
  ) {
    const code = (sources.get(file) as string).replace(COMMENTS_AND_LITERALS, " ");
    this.tokens = code.match(/\w+|::|\S/g) ?? [];
  }

  /** Reads up to the module's closing brace, or the end of the file. */
  read(module: Module): void {
    this.modules.push(module);
    const root = this.modules[0];
    for (let depth = 0; this.at < this.tokens.length && depth >= 0; ) {
      if (this.take("#", "[", "cfg", "(", "test", ")", "]") || this.take("#", "[", "cfg", "(", "all", "(", "test")) {
        this.skipItem();
      } else if (this.take("mod")) {
        this.readChild(module);
      } else if (this.take("use")) {
        this.readUse(module, []);
      } else if (this.take("#", "[", "macro_export", "]", "macro_rules", "!")) {
        // Such a macro is named from the crate's root, wherever it is declared.
        const name = this.tokens[this.at];
        module.items.add(name);
        root.children.set(`${name}!`, module);
        if (module !== root) root.aliases.set(name, [`${name}!`, name]);
      } else if (this.take("macro_rules", "!") || ITEM_KEYWORDS.has(this.tokens[this.at - 1])) {
        module.items.add(this.tokens[this.at]);
        depth += this.readPath(module);
      } else {
        depth += this.readPath(module);
      }
    }
  }

  private take(...expected: string[]): boolean {
    const found = expected.every((token, index) => this.tokens[this.at + index] === token);
    if (found) this.at += expected.length;
    return found;
  }

  /** Reads a path or any other one token, and returns by how much that changes the nesting. */
  private readPath(module: Module): number {
    const path = [this.tokens[this.at++]];
    if (!/^\w/.test(path[0])) return NESTING[path[0]] ?? 0;
    while (this.take("::") && /^\w/.test(this.tokens[this.at])) path.push(this.tokens[this.at++]);
    if (path.length > 1) module.paths.push(path);
    return 0;
  }

  /** Skips what an attribute applies to: up to a semicolon or a block's end, or the end of the enclosing block. */
  private skipItem(): void {
    for (let braces = 0, brackets = 0; this.at < this.tokens.length; this.at++) {
      const token = this.tokens[this.at];
      if (token === "}" && braces === 0) return;
      if (token === "{" || token === "}") braces += NESTING[token];
      else brackets = Math.max(0, brackets + (NESTING[token] ?? 0));
      if ((token === ";" || token === "}") && braces + brackets === 0) break;
    }
    this.at++;
  }

  private readChild(parent: Module): void {
    const name = this.tokens[this.at++];
    const folder = join(parent.folder, name);
    const inline = this.take("{");
    const file = inline ? parent.file : [`${folder}.rs`, `${folder}/mod.rs`].find((path) => this.sources.has(path));
    if (!file) throw new Error(`${parent.file} declares the module ${name}, which has no file`);
    const child = new Module(file, folder, parent);
    parent.children.set(name, child);
    (inline ? this : new RustReader(this.sources, file, this.modules)).read(child);
  }

  private readUse(module: Module, prefix: Path): void {
    this.take("$");
    this.take("::");
    const token = this.tokens[this.at++];
    if (token === "{") {
      while (!this.take("}")) {
        this.readUse(module, prefix);
        this.take(",");
      }
    } else if (token === "*") {
      module.globs.push(prefix);
      module.paths.push([...prefix, "*"]);
    } else if (this.take("::")) {
      this.readUse(module, [...prefix, token]);
    } else {
      const path = token === "self" ? prefix : [...prefix, token];
      module.aliases.set(this.take("as") ? this.tokens[this.at++] : (path.at(-1) as string), path);
      module.paths.push(path);
    }
  }
}

/** A module, or an item that it declares. */
interface Target {
  module: Module;
  isItem: boolean;
}

/** What `name` means in `module`, through any re-exports. `visiting` holds the aliases that are being followed. */
function lookUp(module: Module, name: string, last: boolean, visiting: Path[]): Target | undefined {
  const [child, alias] = [module.children.get(name), module.aliases.get(name)];
  const followed = alias && !visiting.includes(alias);
  // A module and a function may share a name, as in `mod sort; pub use sort::sort;`.
  if (child && !(last && followed)) return { module: child, isItem: false };
  if (followed) return resolve(module, alias, last, [...visiting, alias]);
  if (module.items.has(name)) return { module, isItem: true };
  for (const glob of module.globs.filter((path) => !visiting.includes(path))) {
    const opened = resolve(module, glob, false, [...visiting, glob]);
    const found = opened && !opened.isItem && lookUp(opened.module, name, last, [...visiting, glob]);
    if (found) return found;
  }
  return undefined;
}

/** Where a path leads, or undefined if out of the crate. `whole` is false if more of the path is to follow. */
function resolve(from: Module, path: Path, whole = true, visiting: Path[] = []): Target | undefined {
  let module = from;
  for (const [index, name] of path.entries()) {
    if (name === "crate") while (module.parent) module = module.parent;
    else if (name === "super") module = module.parent as Module;
    else if (name !== "self") {
      const target = lookUp(module, name, whole && index === path.length - 1, visiting);
      // An item that a macro declares is unknown here, and so is `*`: both belong to the module that was reached.
      if (!target) return index === 0 || module.aliases.has(name) ? undefined : { module, isItem: true };
      if (target.isItem) return target;
      module = target.module;
    }
  }
  return { module, isItem: false };
}

/**
 * The files of one crate, given its `src` folder. A file imports another if it names an item that the other declares,
 * by whichever re-exports. A `mod` line alone is no import, and code under `#[cfg(test)]` is left out.
 */
export function rustGraph(sources: Sources): Graph {
  const modules: Module[] = [];
  const file = [...sources.keys()].find((path) => basename(path) === "lib.rs") as string;
  new RustReader(sources, file, modules).read(new Module(file, dirname(file)));
  const graph: Graph = new Map(modules.map(({ file }) => [file, new Set()]));
  for (const module of modules) {
    for (const target of module.paths.map((path) => resolve(module, path))) {
      if (target?.isItem && target.module.file !== module.file) graph.get(module.file)?.add(target.module.file);
    }
  }
  return graph;
}
