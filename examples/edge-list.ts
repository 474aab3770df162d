// Reads a graph with one edge a line: two vertex numbers apart by spaces, tabs, commas or semicolons, and maybe more
// columns. The file may be gzipped, and have a header and comments that start with # or %.
import { gunzipSync } from "node:zlib";

const MOST_BYTES = 2 ** 30;
/** A spreadsheet's errors, such as #N/A and #DIV/0!, are bad cells and not comments. */
const COMMENT = /^[\s"]*%.*|"?#(?!N\/A|(DIV\/0|VALUE|REF|NUM|NULL)!|NAME\?).*/;
const ENDS = [/^(source|src|from)/i, /^(target|dst|dest|to)/i];

export interface EdgeList {
  /** The two ends of each edge in turn, as positions in `names`. */
  readonly ends: number[];
  /** The file's vertex numbers, in the order of their first use. */
  readonly names: number[];
}

async function readText(path: string): Promise<string> {
  const file = Bun.file(path);
  if (!(await file.exists())) throw new Error("there is no such file");
  const bytes = await file.slice(0, MOST_BYTES + 1).bytes();
  if (bytes.length > MOST_BYTES) throw new Error("the file is over the limit of 1 GiB");
  const gzipped = bytes[0] === 0x1f && bytes[1] === 0x8b;
  return new Blob([gzipped ? gunzipSync(bytes, { maxOutputLength: MOST_BYTES }) : bytes]).text();
}

function split(line: string): string[] {
  const separator = [";", "\t", ","].find((candidate) => line.includes(candidate));
  const fields =
    separator === undefined || /^\s*\d+\s+\d/.test(line) ? line.trim().split(/\s+/) : line.split(separator);
  const bare = fields.map((field) =>
    field
      .trim()
      .replace(/^"(.*)"$/, "$1")
      .trim(),
  );
  return bare.slice(0, bare.findLastIndex(Boolean) + 1);
}

/** Whole numbers may be saved as "7.0" or "1e+05", but a spreadsheet rounds the long ones that it gives an exponent. */
function vertex(field: string): number | undefined {
  if (/^\d{1,15}([.,]00?)?$/.test(field)) return Number.parseInt(field, 10);
  const value = /^\d(\.\d+)?e\+?\d+$/i.test(field) ? Number(field) : Number.NaN;
  return Number.isInteger(value) && value < 1e11 ? value : undefined;
}

/** The columns that a header names as the two ends, or else its first two. A table's row numbers have no name. */
function endColumns(header: string[], fields: string[]): number[] {
  const named = ENDS.map((name) => header.findIndex((field) => name.test(field)));
  if (!named.includes(-1)) return named;
  const filled = (header.length === fields.length ? header : fields).findIndex(Boolean);
  const first = Math.max(Math.min(filled, fields.length - 2), 0);
  return [first, first + 1];
}

export async function readEdgeList(path: string): Promise<EdgeList> {
  const text = (await readText(path)).normalize("NFKC");
  const positions = new Map<number, number>();
  const ends: number[] = [];
  let header: string[] = [];
  let first: { line: number; width: number; columns: number[] } | undefined;
  // A Matrix Market file gives its size on a line that looks like an edge.
  let sizeLines = Number(/^%%MatrixMarket/i.test(text));
  for (const [index, line] of text.split(/\r*\n|\r/).entries()) {
    const fields = split(line.replace(COMMENT, ""));
    if (fields.length === 0 || sizeLines-- > 0) continue;
    const problem = (what: string) => new Error(`line ${index + 1}, ${JSON.stringify(line.slice(0, 60))}, ${what}`);
    if (!first && !fields.some((field) => /^[-+]?\d[\d.,e+]*$/i.test(field))) {
      header = fields;
      continue;
    }
    first ??= { line: index + 1, width: fields.length, columns: endColumns(header, fields) };
    // Digits that were grouped with the separator would else be read as other vertices.
    if (fields.length !== first.width) {
      throw problem(`has ${fields.length} columns, but line ${first.line} has ${first.width}`);
    }
    for (const column of first.columns) {
      const name = vertex(fields[column] ?? "");
      if (name === undefined) throw problem(`needs a vertex number of up to 15 plain digits in column ${column + 1}`);
      if (!positions.has(name)) positions.set(name, positions.size);
      ends.push(positions.get(name) as number);
    }
  }
  if (ends.length === 0) throw new Error("no line has an edge, which is two vertex numbers");
  return { ends, names: [...positions.keys()] };
}
