import { util } from "./builtins.ts";

/** A user's value, short enough for an error message. */
export function show(value: unknown): string {
  return util().inspect(value, { depth: 0, maxArrayLength: 4, maxStringLength: 60, breakLength: Infinity });
}

/** A size as people write it, such as "1.5 GiB". */
export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${units[power]}`;
}

/** "0.25 s", or "60 s". */
export function formatSeconds(milliseconds: number): string {
  return `${Number((milliseconds / 1000).toFixed(milliseconds < 10_000 ? 2 : 0))} s`;
}

/** "PE 3", or "PEs 0-2, 7". */
export function formatPes(pes: readonly number[], noun = "PE"): string {
  const runs: [number, number][] = [];
  for (const pe of pes.toSorted((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && last[1] === pe - 1) last[1] = pe;
    else runs.push([pe, pe]);
  }
  const list = runs.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`)).join(", ");
  return `${noun}${pes.length === 1 ? "" : "s"} ${list}`;
}
