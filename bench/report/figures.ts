// How sizes, figures and targets are written.
import { formatBytes } from "../../src/base/format.ts";
import type { Target, Unit } from "../harness/row.ts";

/** Rounds to three significant digits. */
export const round = (value: number) => `${Number(value.toPrecision(3))}`;

export function formatSeconds(seconds: number): string {
  const power = Math.min(Math.max(Math.ceil(-Math.log10(Number(seconds.toPrecision(3))) / 3), 0), 3);
  return `${round(seconds * 1000 ** power)} ${["s", "ms", "µs", "ns"][power]}`;
}

export function formatSize(size: number, counts?: string): string {
  if (!counts) return formatBytes(size);
  const exponentIn = (base: number) => Math.round(Math.log(size) / Math.log(base));
  const base = [10, 2].find((base) => size > 1000 && base ** exponentIn(base) === size);
  if (!base) return `${size} ${counts}`;
  return `${base}${`${exponentIn(base)}`.replace(/\d/g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[+digit])} ${counts}`;
}

export function formatFigure(figure: number, unit: Unit, size = 0): string {
  if (unit === "memory") return `${round(figure / 2 ** 20)} MiB`;
  if (unit === "rate") return `${round(1e-6 / figure)} M/s`;
  if (unit === "bandwidth" && size >= 4096) return `${formatSeconds(figure)}, ${round(size / figure / 1e9)} GB/s`;
  return formatSeconds(figure);
}

export function formatTarget(target: Target, unit: Unit): string {
  if ("ratio" in target) return `≤ ${target.ratio}`;
  if ("excess" in target) return `≤ ${formatFigure(target.excess, unit)} more`;
  return `${unit === "rate" ? "≥" : "≤"} ${formatFigure(target.figure, unit)}`;
}
