import {
  type AnyElements,
  checkCount,
  type DType,
  type Elements,
  type ElementType,
  type Value,
} from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { OPERATIONS } from "../base/operations.ts";
import type { Resource } from "../messages/shared-object.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Stall } from "../runtime/stalls.ts";
import type { Task } from "../runtime/tasks.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Window } from "./window.ts";

/** In elements, in the order of the registers that carry it. */
export type Shape = readonly [
  block: number,
  count: number,
  localOffset: number,
  localStride: number,
  offset: number,
  stride: number,
];

/** A task that mapped memory finishes at once. */
export interface Access<T> extends Task<T> {
  readonly immediate: boolean;
}

const flagsOf = new WeakMap<Runtime, Int32Array[]>();

/** A region on one PE: its window, and the native tasks that reach its parts. All its handles share this. */
export class RegionMemory<D extends DType = DType> implements Resource {
  /** By part, once used, where JavaScript may work on it directly: while no pair uses libfabric and nothing is traced. */
  readonly views: (Elements<D> | undefined)[];
  /** By part, beside `views`, for the 64-bit integers alone: the same bytes as f64s. */
  readonly bits: (Float64Array | undefined)[];
  /** By part, beside `views`: set while its PE sleeps in `waitUntil`. */
  readonly watchFlags: Int32Array[];
  #local: Elements<D> | undefined;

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
    this.watchFlags = new Array(owners.length).fill(undefined);
  }

  get local(): Elements<D> {
    if (!this.#local || this.#local.length !== this.length) this.#local = this.localView(0, this.length);
    return this.#local;
  }

  localView(begin: number, length: number): Elements<D> {
    const { pe } = this.team.runtime;
    if (this.owners.length === 1 && this.owners[0] !== pe) {
      throw new DistributedError("topology", `this one-sided region's memory is on PE ${this.owners[0]}, not PE ${pe}`);
    }
    this.checkRange(begin, checkCount(length, "the length"));
    return this.window.view(this.type, begin, length);
  }

  checkRange(offset: number, length: number): void {
    if (checkCount(offset, "the offset") + length <= this.length) return;
    const range = length === 1 ? `offset ${offset} is` : `${length} elements at offset ${offset} are`;
    throw new DistributedError("tensor", `${range} outside a region of ${this.length} elements`);
  }

  transfer<T>(part: number, put: boolean, local: AnyElements<D>, shape: Shape, result: T): Access<T> {
    const { runtime } = this.team;
    const name = put ? "put" : "get";
    const immediate = this.#prepare(part, shape[0] * shape[1]);
    const start = () => {
      const { f64 } = runtime.registers;
      for (let index = 0; index < shape.length; index++) f64[index] = shape[index];
      return native.regionTransfer(this.window.id, part, put, local);
    };
    return { name, immediate, buffers: [local], start, finish: () => result, describe: () => this.#stall(name, part) };
  }

  atomic(part: number, offset: number, op: number, operand?: Value<D>, expected?: Value<D>): Access<Value<D>> {
    const { type } = this;
    const { registers, usesFabric } = this.team.runtime;
    const name = OPERATIONS[op];
    const immediate = this.#prepare(part, 1) && !usesFabric;
    const start = () => {
      if (operand !== undefined) registers.set(0, type, operand);
      if (expected !== undefined) registers.set(1, type, expected);
      return native.regionAtomic(this.window.id, part, offset, type.code, op);
    };
    return { name, immediate, start, finish: () => registers.get(0, type), describe: () => this.#stall(name, part) };
  }

  start<T>(task: Access<T>): Promise<T> {
    const { runtime } = this.team;
    return task.immediate ? runtime.settled(runtime.tasks.runSync(task)) : this.track(runtime.tasks.run(task));
  }

  /** Makes flushes and barriers wait for an operation. */
  track<T>(operation: Promise<T>): Promise<T> {
    return this.team.track(operation);
  }

  unheld(): void {
    this.window.detachViews();
  }

  drop(): void {
    this.views.fill(undefined);
    this.window.free();
  }

  abandon(): void {
    this.drop();
  }

  /** True if the part is in mapped memory. */
  #prepare(part: number, elements: number): boolean {
    const { runtime } = this.team;
    const owner = this.owners[part];
    if (runtime.tracer) {
      if (owner !== runtime.pe) runtime.tracer.oneSidedBytes += elements * this.type.width;
    } else if (!runtime.usesFabric && !this.views[part]) {
      const flags = flagsOf.get(runtime) ?? [];
      flagsOf.set(runtime, flags);
      flags[owner] ??= new Int32Array(native.watchingFlag(owner));
      this.watchFlags[part] = flags[owner];
      const view = this.window.mappedView(this.type, part, this.length);
      this.views[part] = view;
      if (this.type.big) this.bits[part] = new Float64Array(view.buffer);
    }
    return runtime.isMapped(owner);
  }

  #stall(name: string, part: number): Stall {
    return { text: `${name} on a region waits for PE ${this.owners[part]}`, pes: [this.owners[part]] };
  }
}
