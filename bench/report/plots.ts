import type { Result, Summary } from "../harness/measure.ts";
import { formatSeconds, formatSize, round } from "./figures.ts";

const [OURS, PEER, MISSED, GRID] = ["#1f6fb4", "#777777", "#c8402b", "#e2e2e2"];
const PANEL = { width: 330, height: 250, left: 58, right: 26, top: 48, bottom: 28 };
const PANELS_ACROSS = 3;

const n = (coordinate: number) => coordinate.toFixed(1);
const text = (x: number, y: number, content: string, anchor = "start", fill = "#222") =>
  `<text x="${n(x)}" y="${n(y)}" text-anchor="${anchor}" fill="${fill}">${Bun.escapeHTML(content)}</text>`;
const line = (x1: number, y1: number, x2: number, y2: number, stroke: string, width = 1) =>
  `<path d="M${n(x1)} ${n(y1)}L${n(x2)} ${n(y2)}" stroke="${stroke}" stroke-width="${width}"/>`;
const dot = (x: number, y: number, fill: string) => `<circle cx="${n(x)}" cy="${n(y)}" r="3.5" fill="${fill}"/>`;

function svg(title: string, width: number, height: number, parts: string[]): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" height="${height}">`,
    `<title>${Bun.escapeHTML(title)}</title><rect width="${width}" height="${height}" fill="#fff"/>`,
    '<g font-family="sans-serif" font-size="12">',
    ...parts,
    "</g></svg>\n",
  ].join("\n");
}

function logScale(low: number, high: number, from: number, to: number): (value: number) => number {
  return (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low);
}

/** The powers of ten that span `values`. */
function decades(values: number[]): number[] {
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.max(Math.ceil(Math.log10(Math.max(...values))), low + 1);
  return Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
}

/** Plots each ratio that has a target, with its range. Returns undefined if there is none. */
export function plotTargets(results: Result[]): string | undefined {
  const marks = results.flatMap(({ name, counts, points }) =>
    points.flatMap(({ size, ratio, target, met }) => {
      const label = size === undefined ? name : `${name}, ${formatSize(size, counts)}`;
      return ratio && target && "ratio" in target ? [{ label, ratio, bound: target.ratio, met }] : [];
    }),
  );
  if (marks.length === 0) return undefined;
  const ticks = decades([1, ...marks.flatMap(({ ratio, bound }) => [ratio.min, ratio.max, bound])]);
  const x = logScale(ticks[0], ticks[ticks.length - 1], 270, 720);
  const bottom = 44 + 20 * marks.length;
  const title =
    "Phyllo's time over the peer's; left is faster. Dot: median. Line: spread. Black mark: target. Red: missed.";
  return svg(title, 790, bottom + 28, [
    text(10, 20, title),
    ...ticks.map(
      (tick) =>
        line(x(tick), 34, x(tick), bottom, tick === 1 ? PEER : GRID) +
        text(x(tick), bottom + 16, round(tick), "middle"),
    ),
    ...marks.map(({ label, ratio, bound, met }, i) => {
      const [y, colour] = [50 + 20 * i, met ? OURS : MISSED];
      const spread = line(x(ratio.min), y, x(ratio.max), y, colour, 2) + dot(x(ratio.median), y, colour);
      const figure = text(780, y + 4, round(ratio.median), "end", colour);
      return text(260, y + 4, label, "end") + line(x(bound), y - 7, x(bound), y + 7, "#000", 2) + spread + figure;
    }),
  ]);
}

/** Plots time against size, in one panel for each row that has several sizes. Returns undefined if there is none. */
export function plotSweeps(title: string, results: Result[]): string | undefined {
  const sweeps = results.filter(({ points, counts }) => points.length > 2 && !counts);
  if (sweeps.length === 0) return undefined;
  const across = sweeps.length === 4 ? 2 : Math.min(sweeps.length, PANELS_ACROSS);
  const panels = sweeps.map((result, i) => {
    const corner = `${(i % across) * PANEL.width} ${Math.floor(i / across) * PANEL.height}`;
    return `<g transform="translate(${corner})">${panel(result).join("")}</g>`;
  });
  return svg(title, across * PANEL.width, Math.ceil(sweeps.length / across) * PANEL.height, panels);
}

function panel({ name, peer, points }: Result): string[] {
  const [left, right, top, bottom] = [PANEL.left, PANEL.width - PANEL.right, PANEL.top, PANEL.height - PANEL.bottom];
  const sizes = points.map(({ size }) => size as number);
  const ours = points.map((point) => point.ours);
  const theirs = points.flatMap((point) => point.peer ?? []);
  const ticks = decades([...ours, ...theirs].flatMap(({ min, max }) => [min, max]));
  const x = logScale(sizes[0], sizes[sizes.length - 1], left, right);
  const y = logScale(ticks[0], ticks[ticks.length - 1], bottom, top);
  const series = (figures: Summary[], colour: string) =>
    figures.map(({ median, min, max }, i) => {
      const at = x(sizes[i]);
      const joint = i > 0 ? line(x(sizes[i - 1]), y(figures[i - 1].median), at, y(median), colour, 1.5) : "";
      return joint + line(at, y(min), at, y(max), colour) + dot(at, y(median), colour);
    });
  let labelled = -Infinity;
  const sizeLabels = sizes.map((size) => {
    if (x(size) - labelled < 50) return "";
    labelled = x(size);
    return line(labelled, top, labelled, bottom, GRID) + text(labelled, bottom + 16, formatSize(size), "middle");
  });
  return [
    text(left, 20, name),
    text(left, 38, "Phyllo", "start", OURS),
    theirs.length > 0 ? text(left + 50, 38, peer ?? "", "start", PEER) : "",
    ...ticks.map(
      (tick) => line(left, y(tick), right, y(tick), GRID) + text(left - 6, y(tick) + 4, formatSeconds(tick), "end"),
    ),
    ...sizeLabels,
    ...series(theirs, PEER),
    ...series(ours, OURS),
  ];
}
