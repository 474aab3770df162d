// The native tasks that reach a region's parts. Each is one object with no closures, since between hosts all that a
// call does before it sends adds to the round trip.
import type { AnyElements, DType, Value } from "../base/dtype.ts";
import { OP, OPERATIONS } from "../base/operations.ts";
import { native } from "../native/index.ts";
import type { Stall } from "../runtime/stalls.ts";
import { WaitMode } from "../runtime/tasks.ts";
import type { Access, RegionMemory } from "./region-memory.ts";
import { MOST_TAKEN_BYTES } from "./window.ts";

/** `count` blocks of `block` elements each: where they lie in the caller's array, and where in the region. */
export interface Shape {
  readonly block: number;
  readonly count: number;
  readonly localOffset: number;
  readonly localStride: number;
  readonly offset: number;
  readonly stride: number;
}

function stall(name: string, pe: number): Stall {
  return { text: `${name} on a region waits for PE ${pe}`, pes: [pe] };
}

/** A put or a get. The result of a get is its target. */
export class Transfer<D extends DType, T> implements Access<T> {
  readonly immediate: boolean;

  constructor(
    private readonly memory: RegionMemory<D>,
    private readonly part: number,
    readonly name: "put" | "get",
    private local: AnyElements<D>,
    private shape: Shape,
  ) {
    this.immediate = memory.prepare(part, shape.block * shape.count);
  }

  get buffers(): ArrayBufferView[] {
    return [this.local];
  }

  takeSource(): void {
    const { block, count, localOffset, localStride } = this.shape;
    const { type } = this.memory;
    if (this.name === "get" || block === 0 || block * count * type.width > MOST_TAKEN_BYTES) return;
    const packed = new type.Array(block * count);
    for (let index = 0, from = localOffset; index < count; index++, from += localStride) {
      const whole = block === this.local.length;
      packed.set((whole ? this.local : this.local.subarray(from, from + block)) as never, index * block);
    }
    this.local = packed;
    this.shape = { ...this.shape, localOffset: 0, localStride: block };
  }

  start(mode: number = WaitMode.noWait): number {
    const { memory, shape } = this;
    const { f64 } = memory.team.runtime.registers;
    f64[0] = shape.block;
    f64[1] = shape.count;
    f64[2] = shape.localOffset;
    f64[3] = shape.localStride;
    f64[4] = shape.offset;
    f64[5] = shape.stride;
    return native.regionTransfer(memory.window.id, this.part, this.name === "put", this.local, mode);
  }

  finish(): T {
    if (this.name === "get") return this.local as T;
    this.memory.logWrite(this.part, this.shape.offset, this.shape.block * this.shape.count);
    return undefined as T;
  }

  describe(): Stall {
    return stall(this.name, this.memory.owners[this.part]);
  }
}

/** An atomic operation. If it `fetches`, its result is the element's previous value. */
export class Update<D extends DType> implements Access<Value<D> | undefined> {
  readonly immediate: boolean;

  constructor(
    private readonly memory: RegionMemory<D>,
    private readonly part: number,
    private readonly offset: number,
    private readonly op: number,
    private readonly operand: Value<D> | undefined,
    private readonly expected: Value<D> | undefined,
    private readonly fetches: boolean,
  ) {
    this.immediate = memory.prepare(part, 1) && !memory.team.runtime.usesFabric;
  }

  get name(): string {
    return OPERATIONS[this.op];
  }

  start(mode: number = WaitMode.noWait): number {
    const { team, type, window } = this.memory;
    const { registers } = team.runtime;
    if (this.operand !== undefined) registers.set(0, type, this.operand);
    if (this.expected !== undefined) registers.set(1, type, this.expected);
    return native.regionAtomic(window.id, this.part, this.offset, type.code, this.op, mode);
  }

  finish(): Value<D> | undefined {
    if (this.op !== OP.load) this.memory.logWrite(this.part, this.offset, 1);
    return this.fetches ? this.memory.team.runtime.registers.get(0, this.memory.type) : undefined;
  }

  describe(): Stall {
    return stall(this.name, this.memory.owners[this.part]);
  }
}
