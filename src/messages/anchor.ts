/**
 * Stands for one PE's handles to a shared object. Each handle and each view of the memory refers to it, and the runtime
 * only weakly, so it becomes garbage when the last of them does.
 */
export class Anchor {
  /** Those that have not been released, garbage or not. */
  handles = 0;
  /** How many of those have left their `using` scope. */
  disposed = 0;
  /** Whether the program has been given a view. */
  viewed = false;

  constructor(public usable: boolean) {}
}

/** What a released handle has in place of its anchor. */
export const RELEASED: Anchor = new Anchor(false);

const anchorOfViews = new WeakMap<ArrayBufferLike, Anchor>();

/** Makes every view of this buffer keep the anchor alive. */
export function anchorViews(buffer: ArrayBufferLike, anchor: Anchor): void {
  anchor.viewed = true;
  anchorOfViews.set(buffer, anchor);
}
