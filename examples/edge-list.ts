// Reads a graph with one edge a line: two vertex numbers apart by spaces, tabs, commas or semicolons, and maybe more
// columns. The file may be gzipped, and have a header and comments that start with # or %.
import { gunzipSync } from "node:zlib";

const MOST_BYTES = 2 ** 30;
/** A line that starts with % or #, unless with a spreadsheet's error such as #N/A, which is a bad cell. */
const COMMENT_LINE = /^[\s"]*(%|#(?!N\/A|(DIV\/0|VALUE|REF|NUM|NULL)!|NAME\?))/;
/** A quoted field, or networkx's attributes in braces. Either may hold a separator or a #. */
const ENCLOSED = String.raw`"(?:""|\\"|[^"])*"|\{.*\}`;
/** A comment at the end of a line. The # in a label such as C#, Room #1 or #ff0000 does not start one. */
const LAST_COMMENT = new RegExp(String.raw`(${ENCLOSED})|(?<=\d *)#.*|(?<=[\s,;])#\s.*`, "g");
const BY_SPACES = new RegExp(String.raw`${ENCLOSED}|\S+`, "g");
const BY_MARK = new Map(
  [";", "\t", ","].map((mark) => [mark, new RegExp(`(?<=^|${mark})( *(${ENCLOSED}) *(?=${mark}|$)|[^${mark}]*)`, "g")]),
);
const NUMBER = /^[-+]?\d[\d.,e+]*$/i;
/** The header that pandas writes for unnamed columns, as in ",0,1". Only its empty first cell tells it from an edge. */
const NUMBERED_HEADER = /^[,;\t]0[,;\t]1\b.*[\r\n]+\d/;
const END_NAMES = ["source|src|from|u$|(node|vertex|v).?1$", "target|dst|dest|destination|to|v$|(node|vertex|v).?2$"];
/** Names which suggest that the first column holds something other than a vertex. */
const DOUBTFUL_NAME = /^((edge|row)?[\W_]*(id|index|no\.?|number)|edge|row|unnamed: 0|weight)$/i;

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

const unquote = (field: string): string => field.replace(/^\s*"(.*)"\s*$/, "$1").trim();
const split = (line: string, format: RegExp): string[] => (line.match(format) ?? []).map(unquote);
const filled = (fields: string[]): number => fields.findLastIndex(Boolean) + 1;

/**
 * Parses a vertex number, also as "7.0" or "1e+05". A large one with an exponent is refused, as a spreadsheet has
 * probably rounded it.
 */
function vertex(field: string): number | undefined {
  if (/^\d{1,15}([.,]00?)?$/.test(field)) return Number.parseInt(field, 10);
  const value = /^\d(\.\d+)?e\+?\d+$/i.test(field) ? Number(field) : Number.NaN;
  return Number.isInteger(value) && value < 1e11 ? value : undefined;
}

/** Chooses the separator. A label may contain any of them, so it is the one that yields two vertex numbers. */
function formatOf(line: string): RegExp {
  if (/^\s*\d+\s+\d+ *$|^\s*\d+ +\d[^\t;]*$/.test(line)) return BY_SPACES;
  const present = [...BY_MARK].filter(([mark]) => line.includes(mark)).map(([, format]) => format);
  const givesEdge = (format: RegExp) => split(line, format).filter((field) => vertex(field) !== undefined).length > 1;
  const candidates = /^[\s"]*\d/.test(line) ? [...present, BY_SPACES] : present;
  return candidates.find(givesEdge) ?? present[0] ?? BY_SPACES;
}

/** For each end of an edge, the columns named for it: as "to" or "ToNodeId" are, or failing that as "to_user" is. */
function namedColumns(header: string[]): number[][] {
  const matching = (pattern: string) => header.flatMap((name, at) => (new RegExp(pattern, "i").test(name) ? [at] : []));
  return END_NAMES.map((names) => {
    const exact = matching(`^(${names})[\\W_]*(node|vertex)?[\\W_]*(id)?$`);
    return exact.length > 0 ? exact : matching(`^(${names})[\\W_]`);
  });
}

/** The columns that the header names as the two ends, or else the first two. Undefined if that would be a guess. */
function endColumns(headerLine: string, line: string, format: RegExp): number[] | undefined {
  const fields = split(line, format);
  const header = split(headerLine.replace(/(?<=[a-z])(?=[A-Z])/g, "_"), format);
  const oneShort = header.length > 1 && header.length === filled(fields) - 1;
  // R's header has no cell for the row names. R quotes those names, but not the numbers.
  const rowNames = oneShort && /^\s*"/.test(line) && line.match(format)?.some((field) => !field.includes('"'));
  if (rowNames) header.unshift("");
  const named = namedColumns(header);
  const start = (header.length === fields.length ? header : fields).findIndex(Boolean);
  const first = Math.max(Math.min(start, filled(fields) - 2), 0);
  const bothNamed = named.every((columns) => columns.length === 1);
  const ends = bothNamed ? named.flat() : [first, first + 1];
  if (oneShort && !rowNames && ends.every((column) => vertex(fields[column + 1] ?? "") !== undefined)) return undefined;
  // If spaces separate the fields, a column name that contains one shifts the header against the data.
  if (format === BY_SPACES && header.length > fields.length) return bothNamed && ends[1] !== 1 ? undefined : ends;
  if (bothNamed || filled(fields) - first <= 2) return ends;
  return DOUBTFUL_NAME.test(header[first] ?? "") || named.flat().some((at) => at > first + 1) ? undefined : ends;
}

export async function readEdgeList(path: string): Promise<EdgeList> {
  const text = (await readText(path)).normalize("NFKC");
  const positions = new Map<number, number>();
  const ends: number[] = [];
  let header = "";
  let first: { line: number; format: RegExp; fields: string[]; columns: number[] } | undefined;
  // A Matrix Market file gives its size on a line that looks like an edge.
  let sizeLines = Number(/^%%MatrixMarket/i.test(text));
  for (const [index, whole] of text.split(/\r*\n|\r/).entries()) {
    const line = whole.includes("#") ? whole.replace(LAST_COMMENT, "$1") : whole;
    if (COMMENT_LINE.test(whole) || /^[\s,;"]*$/.test(line) || sizeLines-- > 0) continue;
    const problem = (what: string) => new Error(`line ${index + 1}, ${JSON.stringify(whole.slice(0, 60))}, ${what}`);
    const format = first?.format ?? formatOf(line);
    const fields = split(line, format);
    if (!first) {
      if (!fields.some((field) => NUMBER.test(field)) || (index === 0 && NUMBERED_HEADER.test(text))) {
        header = line;
        continue;
      }
      const columns = endColumns(header, line, format);
      if (!columns) throw problem('has its ends in doubt. Name every column in the header, the ends "from" and "to"');
      first = { line: index + 1, format, fields, columns };
    }
    // A different number of fields may mean a number such as 1,234, which would be misread as two vertices.
    if (fields.length !== first.fields.length && (filled(fields) !== 2 || filled(first.fields) !== 2)) {
      throw problem(`has ${fields.length} columns, but line ${first.line} has ${first.fields.length}`);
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
