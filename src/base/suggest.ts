/** The Damerau-Levenshtein distance: how many insertions, deletions, changes and swaps of adjacent letters it takes. */
function editDistance(from: string, to: string): number {
  const rows = [Array.from({ length: to.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= from.length; i++) {
    const row = [i];
    for (let j = 1; j <= to.length; j++) {
      const swapped = i > 1 && from[i - 1] === to[j - 2] && from[i - 2] === to[j - 1];
      const changed = rows[i - 1][j - 1] + Number(from[i - 1] !== to[j - 1]);
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, changed, swapped ? rows[i - 2][j - 2] + 1 : Infinity);
    }
    rows.push(row);
  }
  return rows[from.length][to.length];
}

const bare = (name: string): string => name.toLowerCase().replace(/^phyllo_|[-_]/g, "");

/** The name that `typed` is most likely a misspelling of, if any is near. */
export function closest(typed: string, names: readonly string[]): string | undefined {
  const word = bare(typed).slice(0, 100);
  const allowed = word.length > 6 ? 2 : 1;
  const [nearest] = names
    .map((name) => ({ name, distance: editDistance(word, bare(name)) }))
    .toSorted((a, b) => a.distance - b.distance);
  if (nearest?.distance <= allowed) return nearest.name;
  return word.length > 3 ? names.find((name) => bare(name).startsWith(word)) : undefined;
}

/** " Did you mean X?", or nothing. */
export function didYouMean(typed: string, names: readonly string[]): string {
  const name = closest(typed, names);
  return name ? ` Did you mean ${name}?` : "";
}
