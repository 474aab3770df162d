// Whether two local iterators hold the same rows on every PE, so that `zip` may pair their values.
import type { View } from "../view.ts";

/** Where an iterator's values come from. Each stands for `group` consecutive elements, as after `chunks`. */
export interface Placement {
  readonly view: View;
  readonly group: number;
}

/** Gives the same answer on all PEs. */
export function areAligned(a: Placement, b: Placement): boolean {
  const runs = 2 * Math.max(a.view.core.team.size, b.view.core.team.size) + 2;
  const same = (groupA: number, groupB: number) => ownersOf(a.view, groupA, runs) === ownersOf(b.view, groupB, runs);
  return same(1, 1) || same(a.group, b.group);
}

/** A text of the number of rows, and the owner and end of the first `runs` runs of them. Later runs only repeat those. */
function ownersOf({ core: { layout, team }, begin, length }: View, group: number, runs: number): string {
  const rows = Math.ceil(length / group);
  const owners = [`${rows}`];
  const blockSize = team.size === 1 ? 0 : layout.blockSize;
  for (let index = 0; index < length && owners.length <= runs; ) {
    const owner = layout.owner(begin + index);
    const [offset, runLength] = [layout.countBelow(owner, begin + index), blockSize || layout.partLengths[owner]];
    index += runLength - (offset % runLength);
    owners.push(`${team.worldPes[owner]}:${index < length ? index / group : rows}`);
  }
  return owners.join();
}
