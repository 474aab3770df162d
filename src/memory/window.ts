import { detach } from "../base/detach.ts";
import { checkCount, type DType, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Steps } from "../collectives/index.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { allocateAlone, allocateTogether } from "./allocation.ts";

/** The most that an ArrayBuffer holds. */
export const MOST_VIEW_BYTES = 2 ** 32;
/** A one-sided call takes a source of up to this size at the call, and borrows a larger one. */
export const MOST_TAKEN_BYTES = 64 << 10;

/** Zero-filled heap memory, which returns to the heap when the garbage collector finds it unused. */
export function heapElements<D extends DType>(runtime: Runtime, type: ElementType<D>, length: number): Elements<D> {
  const bytes = checkCount(length, "a buffer's length") * type.width;
  checkViewable(bytes, "Use several buffers, or a region.");
  const buffer = allocateAlone(runtime, () => native.heapBuffer(bytes));
  runtime.collector.watch(buffer, bytes, freesItself);
  return new type.Array(buffer);
}

/** The buffer's own finalizer frees it. This is no closure of `heapElements`, as that could keep the buffer alive. */
function freesItself(): void {}

function checkViewable(bytes: number, advice: string): void {
  if (bytes <= MOST_VIEW_BYTES) return;
  throw new DistributedError("tensor", `a typed array holds at most 4 GiB, not ${formatBytes(bytes)}. ${advice}`);
}

/** As an MPI window: heap memory with a part on each of some PEs, which the others can reach. */
export class Window {
  /** Native code's number for it. */
  readonly id: number;
  /** The size of this PE's part. */
  readonly bytes: number;
  readonly #runtime: Runtime;
  // The buffers under users' views are held weakly, since a live one keeps its object from being collected.
  #whole: WeakRef<ArrayBuffer> | undefined;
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
  static create({ runtime }: TeamContext, steps: Steps, bytes: number, rma: boolean): Promise<Window> {
    return allocateTogether(runtime, steps, () => Window.#attempt(runtime, steps, bytes, rma));
  }

  static async #attempt(runtime: Runtime, steps: Steps, bytes: number, rma: boolean): Promise<Window> {
    let window: Window | undefined;
    try {
      const descriptions = await steps.gatherAttempts(() => {
        window = new Window(runtime, bytes);
        return window.describe(rma);
      });
      return (window as Window).connect(Buffer.concat(descriptions));
    } catch (error) {
      window?.free();
      throw error;
    }
  }

  /** What other PEs need to reach this PE's part. */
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
      let whole = this.#whole?.deref();
      if (!whole || whole.detached) {
        whole = native.windowLocal(this.id, 0, this.bytes);
        this.#whole = new WeakRef(whole);
      }
      return new type.Array(whole, offset, length);
    }
    const piece = native.windowLocal(this.id, offset, bytes);
    this.#pieces = [...this.#pieces.filter((held) => held.deref()), new WeakRef(piece)];
    return new type.Array(piece);
  }

  /** The first 2 GiB of a part in mapped memory. Users must never get this view, as it does not keep the allocation. */
  mappedView<D extends DType>(type: ElementType<D>, part: number, length: number): Elements<D> {
    const buffer = native.windowMapped(this.id, part, Math.min(length * type.width, MOST_VIEW_BYTES / 2));
    this.#mapped.push(buffer);
    return new type.Array(buffer);
  }

  /** Empties the views that users have. */
  detachViews(): void {
    for (const buffer of [this.#whole, ...this.#pieces]) detach(buffer?.deref());
    this.#whole = undefined;
    this.#pieces = [];
  }

  /** Frees this PE's part. If the world has ended, users' views stay as they are, so that results can still be read. */
  free(): void {
    for (const buffer of this.#mapped.splice(0)) detach(buffer);
    if (this.#runtime.ended) return;
    this.detachViews();
    native.windowFree(this.id);
  }
}
