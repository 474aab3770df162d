import { afterAll, describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { readBases } from "../examples/fasta.ts";
import { configs, runJob } from "./support/jobs.ts";
import { byMatrix, WIDE } from "./support/matrix.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-kmers-"));
afterAll(() => rmSync(folder, { recursive: true }));

function save(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const kmersOf = (records, k) =>
  records
    .flatMap((record) => record.split(/[^ACGT]/))
    .flatMap((run) => Array.from({ length: run.length - k + 1 }, (_, at) => run.slice(at, at + k)));

function bruteForce(records, k) {
  const counts = [...Map.groupBy(kmersOf(records, k), String).values()].map((copies) => copies.length);
  return {
    total: counts.reduce((sum, count) => sum + count, 0),
    distinct: counts.length,
    unique: counts.filter((count) => count === 1).length,
    maxCount: Math.max(0, ...counts),
  };
}

const fasta = (records, width = 60) =>
  records.map((record, i) => `>GATTACA ${i} é\n${record.replace(new RegExp(`.{${width}}`, "g"), "$&\n")}\n`).join("");

const FORMS = {
  plain: (text) => text,
  "lower case": (text) => text.toLowerCase(),
  RNA: (text) => text.replaceAll("T", "U"),
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  CR: (text) => text.replaceAll("\n", "\r"),
  "blank lines and stray spaces": (text) => `\n ${text.replaceAll("\n", " \t\n\n")}`,
  comments: (text) => `; ACGT\n${text.replaceAll("\n", "\n;CAT > TAG\n")}`,
  "a byte order mark": (text) => `\ufeff${text}`,
  "no last newline": (text) => text.trimEnd(),
  gzip: (text) => gzipSync(text),
  "gzip in blocks, as bgzip writes it": (text) => Buffer.concat([gzipSync(text.slice(0, 9)), gzipSync(text.slice(9))]),
};

const record = (options) => fc.string({ unit: fc.constantFrom(..."AAAACCCCGGGGTTTTACGTN"), size: "max", ...options });

test.each(Object.keys(FORMS))("the shares of a file together hold each k-mer once: %s", (form) => {
  const records = fc.array(record({ maxLength: 60 }), { minLength: 1, maxLength: 4 });
  const upTo = (max) => fc.integer({ min: 1, max });
  const check = (sequences, k, parts, width) => {
    const path = save("shares.fa", FORMS[form](fasta(sequences, width)));
    const shares = Array.from({ length: parts }, (_, part) => readBases(path, part, parts, k - 1));
    const letters = shares.map((bases) => Array.from(bases, (base) => "ACGTN"[base]).join(""));
    expect(kmersOf(letters, k)).toEqual(kmersOf(sequences, k));
  };
  fc.assert(fc.property(records, upTo(14), upTo(40), upTo(30), check), { seed: 1, numRuns: 40 });
});

describe("kmer-count", () => {
  const records = [
    ...fc.sample(record({ minLength: 5000, maxLength: 9000 }), { seed: 2, numRuns: 3 }),
    "A".repeat(99),
    "",
  ];
  const genome = save("genome.fa.gz", gzipSync(FORMS.CRLF(fasta(records))));
  const count = (args, options) => runJob("examples/kmer-count.ts", { pes: 2, config: "shm", args, ...options });

  for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
    test.each(
      [
        [1, 1],
        [2, 11],
        [3, 6],
      ].slice(byMatrix(2, 0)),
    )(
      `agrees with brute force on ${config}, %d PEs, k = %d`,
      async (pes, k) => {
        const { exitCode, stdout, stderr } = await count([genome, "-k", `${k}`, "--json"], { pes, config });
        expect([exitCode, stderr]).toEqual([0, ""]);
        expect(JSON.parse(stdout)).toEqual(bruteForce(records, k));
      },
      30_000,
    );
  }

  if (WIDE)
    test("loses no k-mer between one batch and the next", async () => {
      const { stdout } = await count([save("long.fa", `>x\n${"ACGT".repeat(1_100_000)}`), "-k", "4", "--json"], {
        pes: 1,
      });
      expect(JSON.parse(stdout)).toEqual({ total: 4_399_997, distinct: 4, unique: 0, maxCount: 1_100_000 });
    }, 30_000);

  if (WIDE)
    test("prints a figure on each line, with more PEs than bases", async () => {
      const { stdout } = await count([save("tiny.fa", ">x\nAAAC\n"), "-k", "2"], { pes: 5 });
      expect(stdout.trim().split(/\s+/).join(" ")).toBe("total 3 distinct 2 unique 1 maxCount 2");
    }, 30_000);

  test.each(
    [
      ["a missing file", [join(folder, "absent.fa")], "cannot read"],
      ["FASTQ", [save("reads.fq", "@r\nACGT\n+\nIIII\n")], "is not FASTA"],
      ["protein", [save("protein.fa", ">p\nMKTAYAGGT\nMKLE\n")], 'line 3 has "L"'],
      ["a gzip file that is cut short", [save("cut.gz", gzipSync(fasta(records)).subarray(0, 999))], "cannot read"],
      ["a K that is too large", [genome, "-k", "15"], "K must be from 1 to 14"],
    ].slice(0, byMatrix(2, undefined)),
  )(
    "gives one line for %s",
    async (_, args, problem) => {
      const { exitCode, stdout, stderr } = await count(args);
      expect([exitCode, stdout]).toEqual([1, ""]);
      expect(stderr.trim().split("\n")).toEqual([expect.stringContaining(problem)]);
    },
    30_000,
  );
});
