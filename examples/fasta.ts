// Reads one PE's share of a nucleotide FASTA file of up to 4 GiB, plain or gzipped.
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";

/** The code that breaks a k-mer: an unknown base, a gap or the start of a record. The four bases are 0 to 3. */
export const BREAK = 4;
// The codes of the other characters. Code 7, white space, needs no name.
const [HEADER, COMMENT, INVALID] = [5, 6, 8];
const [LF, CR] = [10, 13];

const CODES = new Uint8Array(256).fill(INVALID);
for (const [code, letters] of [
  "Aa",
  "Cc",
  "Gg",
  "TtUu",
  "NRYKMSWBDHVXnrykmswbdhvx-.*",
  ">",
  ";",
  " \t\r\n",
].entries()) {
  for (const letter of letters) CODES[letter.charCodeAt(0)] = code;
}

/** Splits the file into `parts` equal ranges, and returns the bases in range `part` and the next `overlap` bases. */
export function readBases(path: string, part: number, parts: number, overlap: number): Uint8Array {
  const text = readText(path);
  const end = Math.floor((text.length * (part + 1)) / parts);
  let at = Math.floor((text.length * part) / parts);
  if (isInHeaderOrComment(text, at)) at = lineEnd(text, at);

  const bases = new Uint8Array(Math.max(end - at, 0) + overlap);
  let count = 0;
  for (let wanted = overlap; at < text.length && (at < end || wanted > 0); at++) {
    const code = CODES[text[at]];
    if (code === INVALID) throw new Error(`${path} is not nucleotide FASTA: ${describe(text, at)}`);
    if (code <= HEADER) {
      bases[count++] = Math.min(code, BREAK);
      if (at >= end) wanted--;
    }
    if (code === HEADER || code === COMMENT) at = lineEnd(text, at);
  }
  return bases.subarray(0, count);
}

function readText(path: string): Buffer {
  let text: Buffer;
  try {
    text = readFileSync(path);
    if (text[0] === 0x1f && text[1] === 0x8b) text = gunzipSync(text);
  } catch (error) {
    throw new Error(`cannot read ${path}: ${(error as Error).message}`);
  }
  const start = /^(\ufeff?)(\s|;.*[\r\n])*>/.exec(text.toString("utf8", 0, 1 << 16));
  if (!start) throw new Error(`${path} is not FASTA, which is ASCII or UTF-8 text that starts with ">"`);
  return text.subarray(Buffer.byteLength(start[1]));
}

function isInHeaderOrComment(text: Buffer, offset: number): boolean {
  for (let at = offset - 1; at >= 0 && text[at] !== LF && text[at] !== CR; at--) {
    if (CODES[text[at]] === HEADER || CODES[text[at]] === COMMENT) return true;
  }
  return false;
}

function lineEnd(text: Buffer, offset: number): number {
  let at = offset;
  while (at < text.length && text[at] !== LF && text[at] !== CR) at++;
  return at;
}

function describe(text: Buffer, offset: number): string {
  let line = 1;
  for (let at = 0; at < offset; at++) if (text[at] === LF || (text[at] === CR && text[at + 1] !== LF)) line++;
  const [character] = text.toString("utf8", offset, offset + 4);
  return `line ${line} has ${JSON.stringify(character)}, which is not a base`;
}
