// One PE reads the whole array in order, with the next piece on its way meanwhile.
import type { DType, Elements, Value } from "../../../base/dtype.ts";
import { get } from "../batch.ts";
import type { View } from "../view.ts";

/** Pieces start short, for a loop that breaks early, and double up to this. */
const FIRST_PIECE_BYTES = 4 << 10;
const MOST_PIECE_BYTES = 512 << 10;

/** Every piece but the last has a multiple of `unit` elements. */
async function* pieces(view: View, unit: number): AsyncGenerator<Elements, undefined> {
  const core = view.live;
  const { type, runtime, locks } = core;
  let [begin, bytes] = [0, FIRST_PIECE_BYTES];
  const request = () => {
    if (begin === view.length) return undefined;
    const length = Math.min(Math.ceil(bytes / type.width / unit) * unit, view.length - begin);
    const piece = core.run(get(view, begin, length));
    // A loop that breaks early never awaits the last request, whose failure must not count as unhandled.
    piece.catch(() => {});
    begin += length;
    bytes = Math.min(2 * bytes, MOST_PIECE_BYTES);
    return piece;
  };
  if (view.length === 0) await runtime.yieldIfDue(undefined);
  for (let next = request(); next; ) {
    const piece = await next;
    // On an array with locks, a request made ahead would hold its lock while the loop's body computes.
    if (!locks) next = request();
    yield piece;
    if (locks) next = request();
  }
}

export async function* chunks(view: View, size: number): AsyncGenerator<Elements, undefined> {
  for await (const piece of pieces(view, size)) {
    if (piece.length <= size) yield piece;
    else for (let at = 0; at < piece.length; at += size) yield view.core.runtime.yieldIfDue(piece.slice(at, at + size));
  }
}

type Result = IteratorResult<Value<DType>, undefined>;

/** Written out, as an async generator costs several times as much for each element. */
export class ElementIterator implements AsyncIterableIterator<Value<DType>, undefined> {
  readonly #view: View;
  readonly #pieces: AsyncGenerator<Elements, undefined>;
  #piece: ArrayLike<Value<DType>> = [];
  #at = 0;
  #refill: Promise<boolean | undefined> | undefined;

  constructor(view: View) {
    this.#view = view;
    this.#pieces = pieces(view, 1);
  }

  next(): Promise<Result> {
    if (this.#at < this.#piece.length) {
      return this.#view.core.runtime.settled({ value: this.#piece[this.#at++], done: false });
    }
    this.#refill ??= this.#pieces.next().then(({ value = [], done }) => {
      this.#piece = value;
      this.#at = 0;
      this.#refill = undefined;
      return done;
    });
    return this.#refill.then((done) => (done ? { value: undefined, done } : this.next()));
  }

  return(): Promise<Result> {
    this.#piece = [];
    return this.#pieces.return(undefined) as Promise<Result>;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
