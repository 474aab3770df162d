import {
  type AnyElements,
  checkOperand,
  type DType,
  type Elements,
  type ElementType,
  type Value,
} from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { notArrayLike } from "../base/not-array-like.ts";
import { OP } from "../base/operations.ts";
import { PACK, type Parcel } from "../codec/index.ts";
import { collective } from "../collectives/index.ts";
import { Handle } from "../messages/handle.ts";
import { HANDLE_TYPES, type SharedObject } from "../messages/shared-object.ts";
import { native } from "../native/index.ts";
import { FAILED_WORLDS } from "./failed-worlds.ts";
import { fence } from "./fence.ts";
import type { RegionMemory } from "./region-memory.ts";
import { atomic, PLANS, type Plan, put } from "./region-tasks.ts";
import type { Comparison, Signal } from "./region-types.ts";
import { waitUntil } from "./wait-until.ts";
import { loadSmall, storeSmall } from "./wide.ts";

type Memory = RegionMemory<DType>;
type Scalar = Value<DType>;

export const RegionBase = notArrayLike("a region", "Use get, put, load or store, or `local` for this PE's part.");

/**
 * A handle to a region. Every call has a general form, made from `PLANS`. The commonest `Sync` calls first try the
 * part's typed array, which is several times quicker than a native call, and leave every unusual case to that form.
 */
export class RegionHandle extends RegionBase {
  readonly dtype: DType;
  readonly length: number;
  readonly #handle: Handle<Memory>;
  readonly #memory: Memory;
  readonly #type: ElementType;
  readonly #watchFlags: Int32Array[];
  readonly #bits: (Float64Array | undefined)[];
  #views: (Elements | undefined)[];
  #local: Elements | undefined;

  constructor(object: SharedObject<Memory>) {
    super();
    const memory = object.resource;
    this.dtype = memory.type.name;
    this.length = memory.length;
    this.#handle = new Handle(object, "region");
    this.#memory = memory;
    this.#type = memory.type;
    this.#watchFlags = memory.watchFlags;
    this.#bits = memory.bits;
    this.#views = memory.views;
  }

  static {
    const methods = RegionHandle.prototype as unknown as Record<string, (...args: never[]) => unknown>;
    for (const [name, plan] of Object.entries(PLANS)) {
      methods[`${name}Sync`] ??= function (
        this: RegionHandle,
        pe: number,
        offset: number,
        a: never,
        b: never,
        c: never,
      ) {
        return this.#block(plan, pe, offset, a, b, c);
      };
      const sync = methods[`${name}Sync`] as (pe: number, offset: number, ...rest: never[]) => unknown;
      methods[name] = function (this: RegionHandle, pe: number, offset: number, a: never, b: never, c: never) {
        const memory = this.#memory;
        try {
          if (this.#views[pe] !== undefined) return memory.team.runtime.settled(sync.call(this, pe, offset, a, b, c));
          return memory.start(plan(this.#handle.object.resource, pe, offset, a, b, c));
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
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined || FAILED_WORLDS[0] !== 0) return this.#block(PLANS.load, pe, offset) as Scalar;
    const bits = this.#bits[pe];
    const value = (bits && loadSmall(bits, offset)) ?? view[offset];
    fence();
    return value;
  }

  storeSync(pe: number, offset: number, value: unknown): void {
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined) return void this.#block(PLANS.store, pe, offset, value);
    const bits = this.#bits[pe];
    if (!(bits && storeSmall(bits, offset, value))) view[offset] = checkOperand(this.#type, value);
    fence();
    this.#wrote(pe);
  }

  fetchAddSync(pe: number, offset: number, value: unknown): Scalar {
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined || this.#type.float || FAILED_WORLDS[0] !== 0)
      return this.#block(PLANS.fetchAdd, pe, offset, value) as Scalar;
    const previous = Atomics.add(view as Int32Array, offset, checkOperand(this.#type, value) as number);
    this.#wrote(pe);
    return previous;
  }

  swapSync(pe: number, offset: number, value: unknown): Scalar {
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined || this.#type.float || FAILED_WORLDS[0] !== 0)
      return this.#block(PLANS.swap, pe, offset, value) as Scalar;
    const previous = Atomics.exchange(view as Int32Array, offset, checkOperand(this.#type, value) as number);
    this.#wrote(pe);
    return previous;
  }

  compareExchangeSync(pe: number, offset: number, expected: unknown, value: unknown): Scalar {
    const [view, type] = [this.#viewWith(pe, offset, 1), this.#type];
    if (view === undefined || type.float || FAILED_WORLDS[0] !== 0)
      return this.#block(PLANS.compareExchange, pe, offset, expected, value) as Scalar;
    const [from, to] = [checkOperand(type, expected) as number, checkOperand(type, value) as number];
    const previous = Atomics.compareExchange(view as Int32Array, offset, from, to);
    this.#wrote(pe);
    return previous;
  }

  putSync(pe: number, offset: number, source: AnyElements, sourceOffset?: number, length?: number): void {
    // An empty source may be a detached one, which `set` refuses.
    const whole = sourceOffset === undefined && length === undefined && source instanceof this.#type.Array;
    const view = whole && source.length > 0 ? this.#viewWith(pe, offset, source.length) : undefined;
    if (view === undefined) return void this.#block(PLANS.put, pe, offset, source, sourceOffset, length);
    view.set(source as never, offset);
    fence();
    this.#wrote(pe);
  }

  getSync(pe: number, offset: number, target: number | AnyElements, targetOffset?: number, length?: number): Elements {
    const whole = targetOffset === undefined && length === undefined && target instanceof this.#type.Array;
    const view = whole && target.length > 0 ? this.#viewWith(pe, offset, target.length) : undefined;
    if (view === undefined || FAILED_WORLDS[0] !== 0)
      return this.#block(PLANS.get, pe, offset, target, targetOffset, length) as Elements;
    const into = target as Elements;
    // For a few elements, making a subarray costs more than copying them. But this PE's part may overlap the target.
    const copied = into.length <= 8 && !this.#memory.isOwn(pe) && copyNumbers(view, offset, into);
    if (!copied) into.set(view.subarray(offset, offset + into.length) as never);
    fence();
    return into;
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
    this.#views = [];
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

  [PACK](): Parcel {
    return this.#handle.object.parcel(HANDLE_TYPES.region);
  }

  [Bun.inspect.custom](): string {
    return `Region<${this.dtype}>(${this.length} on each of ${this.#memory.owners.length} PEs)`;
  }

  #viewWith(pe: number, offset: number, length: number): Elements | undefined {
    const view = typeof pe === "number" ? this.#views[pe] : undefined;
    const inside =
      view !== undefined && typeof offset === "number" && offset >>> 0 === offset && offset + length <= view.length;
    return inside ? view : undefined;
  }

  #wrote(pe: number): void {
    if (this.#watchFlags[pe][0] !== 0) native.nudge(this.#memory.owners[pe]);
  }

  #block(plan: Plan, pe: number, offset: number, a?: unknown, b?: unknown, c?: unknown): unknown {
    const access = plan(this.#handle.object.resource, pe, offset, a as never, b as never, c as never);
    return this.#memory.team.runtime.tasks.runSync(access);
  }

  /** Checks both halves before either starts. */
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

/** False at a NaN, whose bits would not survive as a number. */
function copyNumbers(from: Elements, offset: number, into: Elements): boolean {
  for (let index = 0; index < into.length; index++) {
    const value = from[offset + index];
    if (Number.isNaN(value)) return false;
    into[index] = value;
  }
  return true;
}
