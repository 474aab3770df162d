import { checkCount, DTYPES, type DType, type Elements, elementType } from "../base/dtype.ts";
import { checkNoMore } from "../base/options.ts";
import { type HandleRef, PACK, registerHandleType } from "../codec/index.ts";
import type { Team } from "../collectives/team.ts";
import { lend } from "../messages/handle.ts";
import { HANDLE_TYPES, SharedObject } from "../messages/shared-object.ts";
import { contextOf, type TeamContext, teamsOf } from "../runtime/team-context.ts";
import { allocateAlone } from "./allocation.ts";
import { DirectRegionHandle } from "./direct-region.ts";
import { CALLS } from "./region-calls.ts";
import { RegionBase, RegionHandle } from "./region-handle.ts";
import { RegionMemory } from "./region-memory.ts";
import type * as types from "./region-types.ts";
import { Window } from "./window.ts";

export type OneSidedRegion<D extends DType> = types.OneSidedRegion<D>;

type Methods = Record<string, (...args: unknown[]) => unknown>;

/** A region of one part, with what a PE needs to reach it for the first time. */
class OneSidedMemory extends RegionMemory {
  /** What its handles carry: the team it was made on, the element type, length and owner, and the window's address. */
  readonly fields: readonly number[];

  constructor(world: TeamContext, window: Window, fields: readonly number[]) {
    const [, code, length, owner, ...description] = fields;
    super(
      world,
      window.connect(new Uint8Array(Uint32Array.from(description).buffer)),
      elementType(DTYPES[code]),
      length,
      [owner],
    );
    this.fields = fields;
  }

  /** Its handles are counted on the world, but its operations are also work of the team that it was made on. */
  override track<T>(operation: Promise<T>): Promise<T> {
    const home = teamsOf(this.team.runtime).get(this.fields[0]);
    return super.track(home && home !== this.team ? home.track(operation) : operation);
  }
}

/** A handle to a region of one part, whose calls take no PE. */
class OneSidedHandle extends RegionBase {
  readonly dtype: DType;
  readonly length: number;
  readonly owner: number;
  readonly #region: RegionHandle;

  constructor(object: SharedObject<RegionMemory>) {
    super();
    this.#region = new DirectRegionHandle(object);
    this.dtype = this.#region.dtype;
    this.length = this.#region.length;
    this.owner = object.resource.owners[0];
  }

  static {
    for (const name of Object.keys(CALLS).flatMap((name) => [name, `${name}Sync`])) {
      (OneSidedHandle.prototype as unknown as Methods)[name] = function (this: OneSidedHandle, offset, a, b, c) {
        return (this.#region as unknown as Methods)[name](0, offset, a, b, c);
      };
    }
  }

  get local(): Elements {
    return this.#region.local;
  }

  localView(begin: number, length: number): Elements {
    return this.#region.localView(begin, length);
  }

  waitUntil(offset: number, test: types.Comparison, value: unknown): Promise<unknown> {
    return this.#region.waitUntil(offset, test, value);
  }

  clone(): OneSidedHandle {
    return new OneSidedHandle(RegionHandle.objectOf(this.#region));
  }

  release(): void {
    this.#region.release();
  }

  [Symbol.dispose](): void {
    this.#region[Symbol.dispose]();
  }

  [PACK](): HandleRef {
    const object = RegionHandle.objectOf(this.#region);
    return object.reference(HANDLE_TYPES.oneSidedRegion, (object.resource as OneSidedMemory).fields);
  }

  [Bun.inspect.custom](): string {
    return `OneSidedRegion<${this.dtype}>(${this.length} on PE ${this.owner})`;
  }
}

/** Makes one-sided regions. */
export const OneSidedRegion = {
  /** Not collective. `length` zeros on this PE. The handle can travel to any PE of the world, whatever `team`. */
  create<D extends DType>(team: Team, dtype: D, length: number, ...none: never[]): OneSidedRegion<D> {
    checkNoMore("OneSidedRegion.create", "no options, as a region starts as zeros", none[0]);
    const context = contextOf(team);
    context.assertLive();
    const { runtime } = context;
    const world = teamsOf(runtime).get(0) as TeamContext;
    const type = elementType(dtype);
    const bytes = checkCount(length, "a region's length") * type.width;
    const memory = allocateAlone(runtime, () => {
      const window = new Window(runtime, bytes);
      try {
        const description = new Uint32Array(window.describe(true).slice().buffer);
        return new OneSidedMemory(world, window, [context.id, type.code, length, runtime.pe, ...description]);
      } catch (error) {
        window.free();
        throw error;
      }
    });
    return new OneSidedHandle(SharedObject.own(world, memory)) as unknown as OneSidedRegion<D>;
  },
  /** Lets `instanceof` recognise a one-sided region. */
  [Symbol.hasInstance]: (value: unknown): value is OneSidedRegion<DType> => value instanceof OneSidedHandle,
};

registerHandleType(HANDLE_TYPES.oneSidedRegion, (fields, arrival) => {
  const attach = (world: TeamContext) => new OneSidedMemory(world, new Window(world.runtime), fields.slice(2));
  const object = SharedObject.receive(fields, arrival, attach);
  return lend(object, new OneSidedHandle(object), arrival);
});
