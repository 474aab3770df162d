import { checkCount, type DType, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import type { Resource } from "../messages/shared-object.ts";
import type { Task } from "../runtime/tasks.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Window } from "./window.ts";
import { logWrite } from "./write-log.ts";

/** A native task that reaches a part of a region. */
export interface Access<T> extends Task<T> {
  /** Whether it finishes at once, in mapped memory. */
  readonly immediate: boolean;
  /** Copies a small source, so that the program may reuse it while the call is pending. */
  takeSource?(): void;
}

/** A region on one PE: its window, and the ways to its parts. All this PE's handles to the region share it. */
export class RegionMemory<D extends DType = DType> implements Resource {
  /** By part, from its first use, if JavaScript may use it directly: no pair uses libfabric, and nothing is traced. */
  readonly views: (Elements<D> | undefined)[];
  /** Beside `views`, for 64-bit integers: the same bytes as f64s. */
  readonly bits: (Float64Array | undefined)[];
  /** Beside `views`: the owner's control area. */
  readonly controls: Int32Array[];
  /** Names the region in write logs. Its first handle sets it. */
  logName = 0;

  /** `owners` has the world PE of each part. */
  constructor(
    readonly team: TeamContext,
    readonly window: Window,
    readonly type: ElementType<D>,
    readonly length: number,
    readonly owners: readonly number[],
  ) {
    this.views = new Array(owners.length).fill(undefined);
    this.bits = new Array(owners.length).fill(undefined);
    this.controls = new Array(owners.length).fill(undefined);
  }

  get bytes(): number {
    return this.length * this.type.width;
  }

  localView(begin: number, length: number): Elements<D> {
    const { pe } = this.team.runtime;
    if (this.owners.length === 1 && !this.isOwn(0)) {
      throw new DistributedError("topology", `this one-sided region's memory is on PE ${this.owners[0]}, not PE ${pe}`);
    }
    this.checkRange(begin, checkCount(length, "the length"));
    return this.window.view(this.type, begin, length);
  }

  isOwn(part: number): boolean {
    return this.owners[part] === this.team.runtime.pe;
  }

  checkRange(offset: number, length: number): void {
    if (checkCount(offset, "the offset") + length <= this.length) return;
    const range = length === 1 ? `offset ${offset} is` : `${length} elements at offset ${offset} are`;
    throw new DistributedError("tensor", `${range} outside a region of ${this.length} elements`);
  }

  start<T>(task: Access<T>): Promise<T> {
    const { runtime } = this.team;
    if (task.immediate) return runtime.settled(runtime.tasks.runSync(task));
    task.takeSource?.();
    return this.track(runtime.tasks.run(task));
  }

  /** Makes flushes and barriers wait for an operation. */
  track<T>(operation: Promise<T>): Promise<T> {
    return this.team.track(operation);
  }

  unheld(): void {
    this.window.detachViews();
  }

  close(): void {
    this.views.fill(undefined);
  }

  drop(): void {
    this.close();
    this.window.free();
  }

  /** Call before an access to so many elements of a part. True if the part is in mapped memory. */
  prepare(part: number, elements: number): boolean {
    const { runtime } = this.team;
    const owner = this.owners[part];
    if (runtime.tracer) {
      if (!this.isOwn(part)) runtime.tracer.oneSidedBytes += elements * this.type.width;
    } else if (!runtime.usesFabric && !this.views[part]) {
      const view = this.window.mappedView(this.type, part, this.length);
      this.views[part] = view;
      this.controls[part] = runtime.localPeers.control(owner);
      if (this.type.big) this.bits[part] = new Float64Array(view.buffer);
    }
    return runtime.isMapped(owner);
  }

  /** Call after a write to a part. */
  logWrite(part: number, offset: number, length: number): void {
    const owner = this.owners[part];
    const { runtime } = this.team;
    if (runtime.isMapped(owner)) logWrite(runtime.localPeers.control(owner), this.logName, offset, length);
  }
}
