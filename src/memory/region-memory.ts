import { checkCount, type DType, type Elements, type ElementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import type { Resource } from "../messages/shared-object.ts";
import type { Task } from "../runtime/tasks.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { MappedPart } from "./mapped-part.ts";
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
  /** By part, from its first use, if JavaScript may work on it directly: no pair uses libfabric, and nothing is traced. */
  readonly mapped: (MappedPart | undefined)[];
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
    this.mapped = new Array(owners.length).fill(undefined);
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
    this.mapped.fill(undefined);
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
    } else if (!runtime.usesFabric && !this.mapped[part]) {
      const view = this.window.mappedView(this.type, part, this.length);
      this.mapped[part] = new MappedPart(view, this.type, owner, runtime.localPeers.control(owner), this.logName);
    }
    return runtime.isMapped(owner);
  }

  /** Call after native code has written to a part. */
  wrote(part: number, offset: number, length: number): void {
    const owner = this.owners[part];
    const { runtime } = this.team;
    if (runtime.isMapped(owner)) logWrite(runtime.localPeers.control(owner), this.logName, offset, length);
  }
}
