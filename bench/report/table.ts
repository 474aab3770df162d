import type { Point, Result } from "../harness/measure.ts";
import { formatFigure, formatSize, formatTarget, round } from "./figures.ts";

const COLUMNS = { Row: 23, Size: 17, Phyllo: 19, Peer: 19, Ratio: 7, Spread: 15, Target: 22, Against: 0 };

export const HEADINGS = Object.keys(COLUMNS);

export function cellsOf(result: Result, { size, ours, peer, ratio, target, met }: Point): string[] {
  const verdict = met === undefined ? "not judged" : met ? "met" : "MISSED";
  return [
    result.name,
    size === undefined ? "" : formatSize(size, result.counts),
    formatFigure(ours.median, result.unit, size),
    peer ? formatFigure(peer.median, result.unit, size) : "",
    ratio ? round(ratio.median) : "",
    ratio && ratio.samples.length > 1 ? `${round(ratio.min)}–${round(ratio.max)}` : "",
    target ? `${formatTarget(target, result.unit)}: ${verdict}` : "",
    peer ? (result.peer ?? "") : "",
  ];
}

/** The widths are fixed, so that each row can be printed as soon as it is measured. */
export function terminalLine(cells: string[]): string {
  const widths = Object.values(COLUMNS);
  return cells
    .map((cell, column) => cell.padEnd(widths[column]))
    .join(" ")
    .trimEnd();
}

export function terminalLines(result: Result): string[] {
  const lines = result.points.map((point) => terminalLine(cellsOf(result, point)));
  if (result.note) lines.push(terminalLine([result.name, result.note]));
  if (result.error) lines.push(terminalLine([result.name, `FAILED: ${result.error}`]));
  return lines;
}

export function markdownTable(headings: string[], rows: string[][]): string {
  const line = (cells: string[]) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [headings, headings.map(() => "---"), ...rows].map(line).join("\n");
}

export function tally(results: Result[]): string {
  const verdicts = results.flatMap(({ points }) => points.filter(({ target }) => target).map(({ met }) => met));
  const count = (verdict?: boolean) => verdicts.filter((met) => met === verdict).length;
  const failed = results.filter(({ error }) => error).length;
  const unjudged = count(undefined) ? `, ${count(undefined)} not judged` : "";
  return `Targets: ${count(true)} met, ${count(false)} missed${unjudged}.${failed ? ` Rows that failed: ${failed}.` : ""}`;
}
