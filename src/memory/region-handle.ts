import type { AnyElements, DType, Elements, Value } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { notArrayLike } from "../base/not-array-like.ts";
import { OP } from "../base/operations.ts";
import { type HandleRef, PACK } from "../codec/index.ts";
import { collective } from "../collectives/index.ts";
import { Handle } from "../messages/handle.ts";
import { HANDLE_TYPES, type SharedObject } from "../messages/shared-object.ts";
import { atomic, CALLS, type MakeTask, put } from "./region-calls.ts";
import type { RegionMemory } from "./region-memory.ts";
import type { Comparison, Signal } from "./region-types.ts";
import { waitUntil } from "./wait-until.ts";

type Memory = RegionMemory<DType>;
type Scalar = Value<DType>;
type Method = (this: RegionHandle, pe: number, offset: number, a: never, b: never, c: never) => unknown;

export const RegionBase = notArrayLike("a region", "Use get, put, load or store, or `local` for this PE's part.");

/** A handle to a region, with the general form of every call: a native task from `CALLS`. */
export abstract class RegionHandle extends RegionBase {
  readonly dtype: DType;
  readonly length: number;
  readonly #handle: Handle<Memory>;
  readonly #memory: Memory;
  #local: Elements | undefined;

  constructor(object: SharedObject<Memory>) {
    super();
    this.dtype = object.resource.type.name;
    this.length = object.resource.length;
    this.#handle = new Handle(object, "region");
    this.#memory = object.resource;
    this.#memory.logName = 65_599 * (object.team.id % 2 ** 32) + object.key;
  }

  static {
    const methods = RegionHandle.prototype as unknown as Record<string, Method>;
    for (const [name, makeTask] of Object.entries(CALLS)) {
      const syncName = `${name}Sync`;
      methods[syncName] = function (pe, offset, a, b, c) {
        return RegionHandle.block(this, makeTask, pe, offset, a, b, c);
      };
      methods[name] = function (pe, offset, a, b, c) {
        const memory = this.#memory;
        try {
          if (memory.views[pe] === undefined)
            return memory.start(makeTask(this.#handle.object.resource, pe, offset, a, b, c));
          const sync = (this as unknown as typeof methods)[syncName];
          return memory.team.runtime.settled(sync.call(this, pe, offset, a, b, c));
        } catch (error) {
          return Promise.reject(error);
        }
      };
    }
  }

  /** The general form of a `Sync` call. */
  static block<T>(
    region: RegionHandle,
    make: MakeTask,
    pe: number,
    at: number,
    a?: unknown,
    b?: unknown,
    c?: unknown,
  ): T {
    const memory = region.#handle.object.resource;
    return memory.team.runtime.tasks.runSync(make(memory, pe, at, a as never, b as never, c as never)) as T;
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

  release(): void {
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
