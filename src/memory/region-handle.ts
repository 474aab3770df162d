import type { AnyElements, DType, Elements, ElementType, Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { notArrayLike } from "../base/not-array-like.ts";
import { OP } from "../base/operations.ts";
import { type HandleRef, PACK } from "../codec/index.ts";
import { collective } from "../collectives/index.ts";
import { Handle } from "../messages/handle.ts";
import { HANDLE_TYPES, type SharedObject } from "../messages/shared-object.ts";
import type { MappedPart } from "./mapped-part.ts";
import { atomic, CALLS, type MakeTask, put } from "./region-calls.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison, Signal } from "./region-types.ts";
import { waitUntil } from "./wait-until.ts";

type Memory = RegionMemory<DType>;
type Scalar = Value<DType>;
type Method = (this: RegionHandle, pe: number, offset: number, a: never, b: never, c: never) => unknown;

export const RegionBase = notArrayLike("a region", "Use get, put, load or store, or `local` for this PE's part.");

/**
 * A handle to a region. Every call has a general form that runs a native task from `CALLS`. The commonest calls first
 * try the target's `MappedPart`, and leave every unusual case, bad arguments too, to the general form.
 */
export class RegionHandle extends RegionBase {
  readonly dtype: DType;
  readonly length: number;
  readonly #handle: Handle<Memory>;
  readonly #memory: Memory;
  readonly #type: ElementType;
  /** Emptied when the handle is released, so that the direct paths need not check that. */
  #mapped: (MappedPart | undefined)[];
  #local: Elements | undefined;

  constructor(object: SharedObject<Memory>) {
    super();
    const memory = object.resource;
    this.dtype = memory.type.name;
    this.length = memory.length;
    this.#handle = new Handle(object, "region");
    this.#memory = memory;
    this.#type = memory.type;
    this.#mapped = memory.mapped;
    memory.logName = 65_599 * (object.team.id % 2 ** 32) + object.key;
  }

  static {
    const methods = RegionHandle.prototype as unknown as Record<string, Method>;
    for (const [name, makeTask] of Object.entries(CALLS)) {
      methods[`${name}Sync`] ??= function (pe, offset, a, b, c) {
        return this.#block(makeTask, pe, offset, a, b, c);
      };
      const sync = methods[`${name}Sync`];
      methods[name] = function (pe, offset, a, b, c) {
        const memory = this.#memory;
        try {
          if (this.#mapped[pe] !== undefined) return memory.team.runtime.settled(sync.call(this, pe, offset, a, b, c));
          return memory.start(makeTask(this.#handle.object.resource, pe, offset, a, b, c));
        } catch (error) {
          return Promise.reject(error);
        }
      };
    }
  }

  /** Throws unless the handle is live. */
  static objectOf(region: RegionHandle): SharedObject<Memory> {
    return region.#handle.object;
  }

  get team(): object {
    return this.#memory.team.facade;
  }

  get local(): Elements {
    if (!this.#handle.live || this.#local?.length !== this.length) this.#local = this.localView(0, this.length);
    return this.#local;
  }

  localView(begin: number, length: number): Elements {
    const { object } = this.#handle;
    return object.lendView(object.resource.localView(begin, length));
  }

  loadSync(pe: number, offset: number): Scalar {
    return this.#partWith(pe, offset, 1)?.load(offset) ?? (this.#block(CALLS.load, pe, offset) as Scalar);
  }

  storeSync(pe: number, offset: number, value: unknown): void {
    if (!this.#partWith(pe, offset, 1)?.store(offset, value)) this.#block(CALLS.store, pe, offset, value);
  }

  fetchAddSync(pe: number, offset: number, value: unknown): Scalar {
    const part = this.#partWith(pe, offset, 1);
    return part?.add(offset, value) ?? (this.#block(CALLS.fetchAdd, pe, offset, value) as Scalar);
  }

  swapSync(pe: number, offset: number, value: unknown): Scalar {
    return this.#partWith(pe, offset, 1)?.swap(offset, value) ?? (this.#block(CALLS.swap, pe, offset, value) as Scalar);
  }

  compareExchangeSync(pe: number, offset: number, expected: unknown, value: unknown): Scalar {
    const previous = this.#partWith(pe, offset, 1)?.compareExchange(offset, expected, value);
    return previous ?? (this.#block(CALLS.compareExchange, pe, offset, expected, value) as Scalar);
  }

  putSync(pe: number, offset: number, source: AnyElements, sourceOffset?: number, length?: number): void {
    const whole = sourceOffset === undefined && length === undefined && source instanceof this.#type.Array;
    // An empty source may be a detached one, which the general form refuses.
    const part = whole && source.length > 0 ? this.#partWith(pe, offset, source.length) : undefined;
    if (!part?.put(offset, source as Elements)) this.#block(CALLS.put, pe, offset, source, sourceOffset, length);
  }

  getSync(pe: number, offset: number, target: number | AnyElements, targetOffset?: number, length?: number): Elements {
    const whole = targetOffset === undefined && length === undefined && target instanceof this.#type.Array;
    const part = whole && target.length > 0 ? this.#partWith(pe, offset, target.length) : undefined;
    if (part?.get(offset, target as Elements, this.#memory.isOwn(pe))) return target as Elements;
    return this.#block(CALLS.get, pe, offset, target, targetOffset, length) as Elements;
  }

  putWithSignalSync(pe: number, offset: number, source: AnyElements, signal: Signal): void {
    const { data, add } = this.#signalled(pe, offset, source, signal);
    for (const task of [data, add]) this.#memory.team.runtime.tasks.runSync<unknown>(task);
  }

  async putWithSignal(pe: number, offset: number, source: AnyElements, signal: Signal): Promise<void> {
    const memory = this.#memory;
    const { data, add, flags } = this.#signalled(pe, offset, source, signal);
    if (data.immediate) {
      memory.team.runtime.tasks.runSync(data);
      await memory.track(flags.start(add));
    } else {
      await memory.track(flags.track(memory.start(data).then(() => flags.start(add))));
    }
  }

  waitUntil(offset: number, test: Comparison, value: unknown): Promise<Scalar> {
    return waitUntil(this.#handle, offset, test, value);
  }

  clone(): RegionHandle {
    return new RegionHandle(this.#handle.object);
  }

  release(): void {
    this.#mapped = [];
    this.#handle.release();
  }

  [Symbol.dispose](): void {
    this.#handle.dispose();
  }

  async free(): Promise<void> {
    let object: SharedObject<Memory>;
    const check = () => {
      object = this.#handle.object;
      return `region ${object.key}`;
    };
    await collective(this.#memory.team, "free", check, async (steps) => {
      await steps.barrier();
      await object.free(steps);
    });
  }

  [PACK](): HandleRef {
    return this.#handle.object.reference(HANDLE_TYPES.region);
  }

  [Bun.inspect.custom](): string {
    return `Region<${this.dtype}>(${this.length} on each of ${this.#memory.owners.length} PEs)`;
  }

  /** A PE's mapped part, if it holds so many elements from `offset`. */
  #partWith(pe: number, offset: number, length: number): MappedPart | undefined {
    const part = typeof pe === "number" ? this.#mapped[pe] : undefined;
    if (part === undefined || typeof offset !== "number") return undefined;
    return offset >>> 0 === offset && offset + length <= part.view.length ? part : undefined;
  }

  /** The general form of a `Sync` call. */
  #block(makeTask: MakeTask, pe: number, offset: number, a?: unknown, b?: unknown, c?: unknown): unknown {
    const task = makeTask(this.#handle.object.resource, pe, offset, a as never, b as never, c as never);
    return this.#memory.team.runtime.tasks.runSync(task);
  }

  /** The tasks of a put and of its signal. Both are checked before either starts. */
  #signalled(pe: number, offset: number, source: AnyElements, signal: Signal) {
    const memory = this.#handle.object.resource;
    const data = put(memory, pe, offset, source);
    const region: unknown = signal?.region;
    if (!(region instanceof RegionHandle) || region.dtype !== "u32") {
      throw new DistributedError("tensor", `a signal's region must be a Region of u32, but is ${show(region)}`);
    }
    const flags = region.#handle.object.resource;
    const target = flags.team.teamPe(memory.owners[pe]);
    if (target === undefined) {
      throw new DistributedError("topology", `PE ${pe} is not in the team of the signal's region`);
    }
    return { data, add: atomic(flags, target, signal.offset, OP.add, signal.add), flags };
  }
}
