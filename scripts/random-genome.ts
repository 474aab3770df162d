// Prints a FASTA record of so many random bases, the same on every run.
const LINE = 80;

const bases = Buffer.alloc(Number(process.argv[2]));
let state = 1;
for (let i = 0; i < bases.length; i++) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  bases[i] = "ACGT".charCodeAt(state >>> 30);
}
const lines = [">random"];
for (let i = 0; i < bases.length; i += LINE) lines.push(bases.toString("latin1", i, i + LINE));
console.log(lines.join("\n"));
