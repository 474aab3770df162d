import { detach } from "../base/detach.ts";
import { checkCount, type DType, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Steps } from "../collectives/index.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";

/** The most that an ArrayBuffer holds. */
export const MOST_VIEW_BYTES = 2 ** 32;
/** A one-sided call takes a source of up to this size at the call, and borrows a larger one. */
export const MOST_TAKEN_BYTES = 64 << 10;

let bytesSinceCollection = 0;

/** Zero-filled heap memory, which returns to the heap in the turn after the garbage collector has found it unused. */
export function heapElements<D extends DType>(
  { settings }: Runtime,
  type: ElementType<D>,
  length: number,
): Elements<D> {
  const bytes = checkCount(length, "a buffer's length") * type.width;
  checkViewable(bytes, "Use several buffers, or a region.");
  // The collector knows nothing of a static heap's size, and would come too late.
  bytesSinceCollection += bytes;
  if (settings.heapMode === "static" && 4 * bytesSinceCollection >= (settings.heapSize ?? 0)) {
    bytesSinceCollection = 0;
    Bun.gc(true);
  }
  return new type.Array(native.heapBuffer(bytes));
}

/** Unreachable buffers hold memory until they are collected, so that comes before giving up. */
async function allocatePart(runtime: Runtime, bytes: number): Promise<Window> {
  try {
    return new Window(runtime, bytes);
  } catch {
    Bun.gc(true);
    await runtime.pump.nextTurn();
    return new Window(runtime, bytes);
  }
}

function checkViewable(bytes: number, advice: string): void {
  if (bytes <= MOST_VIEW_BYTES) return;
  throw new DistributedError("tensor", `a typed array holds at most 4 GiB, not ${formatBytes(bytes)}. ${advice}`);
}

/** Heap memory with a part on each of some PEs, which the others can reach. */
export class Window {
  /** Native code's number for it. */
  readonly id: number;
  /** The size of this PE's part. */
  readonly bytes: number;
  readonly #runtime: Runtime;
  #whole: ArrayBuffer | undefined;
  #pieces: WeakRef<ArrayBuffer>[] = [];
  #mapped: ArrayBuffer[] = [];

  /** Without `bytes`, this PE holds no part. */
  constructor(runtime: Runtime, bytes?: number) {
    this.#runtime = runtime;
    this.id = native.windowCreate(bytes);
    this.bytes = bytes ?? 0;
  }

  /**
   * One step of a collective. If any member cannot allocate its part, all reject. `rma` registers the parts with the
   * fabric. No member may use another's part before a further step, such as a barrier.
   */
  static async create(team: TeamContext, steps: Steps, bytes: number, rma: boolean): Promise<Window> {
    let window: Window | undefined;
    try {
      const descriptions = await steps.gatherAttempts(async () => {
        window = await allocatePart(team.runtime, bytes);
        return window.describe(rma);
      });
      return (window as Window).connect(Buffer.concat(descriptions));
    } catch (error) {
      window?.free();
      throw error;
    }
  }

  describe(rma: boolean): Uint8Array {
    return native.windowDescribe(this.id, rma);
  }

  /** Takes the descriptions of all its parts, one after the other. */
  connect(descriptions: Uint8Array): this {
    native.windowConnect(this.id, descriptions);
    return this;
  }

  /** Elements of this PE's part, for users. The caller has checked the range. */
  view<D extends DType>(type: ElementType<D>, begin: number, length: number): Elements<D> {
    const [offset, bytes] = [begin * type.width, length * type.width];
    checkViewable(bytes, "Reach it in pieces with localView.");
    if (this.bytes <= MOST_VIEW_BYTES) {
      if (!this.#whole || this.#whole.detached) this.#whole = native.windowLocal(this.id, 0, this.bytes);
      return new type.Array(this.#whole, offset, length);
    }
    const piece = native.windowLocal(this.id, offset, bytes);
    this.#pieces = [...this.#pieces.filter((held) => held.deref()), new WeakRef(piece)];
    return new type.Array(piece);
  }

  /** The start of a part that is reached by mapped memory. Never let users have it: it does not hold the memory. */
  mappedView<D extends DType>(type: ElementType<D>, part: number, length: number): Elements<D> {
    const buffer = native.windowMapped(this.id, part, Math.min(length * type.width, MOST_VIEW_BYTES / 2));
    this.#mapped.push(buffer);
    return new type.Array(buffer);
  }

  /** Empties the views that users have. */
  detachViews(): void {
    for (const buffer of [this.#whole, ...this.#pieces.map((piece) => piece.deref())]) detach(buffer);
    this.#whole = undefined;
    this.#pieces = [];
  }

  /** Once the world has ended, users' views stay as they are, so that results can still be read. */
  free(): void {
    for (const buffer of this.#mapped.splice(0)) detach(buffer);
    if (this.#runtime.ended) return;
    this.detachViews();
    native.windowFree(this.id);
  }
}
