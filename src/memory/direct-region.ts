import {
  type AnyElements,
  checkOperand,
  type DType,
  type Elements,
  type ElementType,
  toBigInt,
  type Value,
} from "../base/dtype.ts";
import { LOGGING_AT, WATCHING_AT } from "../base/generated/control-area.ts";
import type { SharedObject } from "../messages/shared-object.ts";
import { native } from "../native/index.ts";
import { hasLostPeer, IS_X86, x86Fence } from "./atomics.ts";
import { CALLS } from "./region-calls.ts";
import { RegionHandle } from "./region-handle.ts";
import type { RegionMemory } from "./region-memory.ts";

type Scalar = Value<DType>;

// Indices in a control area's words: the flags by which a PE in `waitUntil` asks to be woken, and asks for a write log.
const WATCHING = WATCHING_AT / 4;
const LOGGING = LOGGING_AT / 4;
const { block } = RegionHandle;

/**
 * The handle that programs get. It makes the commonest `Sync` calls on mapped memory itself, which is several times
 * quicker than a native call, and leaves every unusual case, bad arguments too, to the general form. atomics.ts gives
 * the rules for such access. The methods must stay short enough for the JIT to inline them, and use the handle's own
 * fields, as one more load on the way to a view costs a fifth.
 */
export class DirectRegionHandle extends RegionHandle {
  readonly #memory: RegionMemory;
  readonly #type: ElementType;
  readonly #controls: Int32Array[];
  readonly #bits: (Float64Array | undefined)[];
  /** Emptied when the handle is released, so that no call need check for that. */
  #views: (Elements | undefined)[];

  constructor(object: SharedObject<RegionMemory>) {
    super(object);
    this.#memory = object.resource;
    ({ type: this.#type, controls: this.#controls, bits: this.#bits, views: this.#views } = object.resource);
  }

  loadSync(pe: number, offset: number): Scalar {
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined || !IS_X86 || hasLostPeer()) return this.#loadPortably(pe, offset);
    const bits = this.#bits[pe];
    const value = (bits && loadSmall(bits, offset)) ?? view[offset];
    x86Fence();
    return value;
  }

  storeSync(pe: number, offset: number, value: unknown): void {
    const view = this.#viewWith(pe, offset, 1);
    if (view === undefined || !IS_X86) return void this.#storePortably(pe, offset, value);
    const bits = this.#bits[pe];
    if (!(bits && storeSmall(bits, offset, value))) view[offset] = checkOperand(this.#type, value);
    x86Fence();
    this.#wrote(pe, offset, 1);
  }

  fetchAddSync(pe: number, offset: number, value: unknown): Scalar {
    const view = this.#integersWith(pe, offset);
    if (view === undefined) return block(this, CALLS.fetchAdd, pe, offset, value);
    const previous = Atomics.add(view, offset, checkOperand(this.#type, value) as number);
    this.#wrote(pe, offset, 1);
    return previous;
  }

  swapSync(pe: number, offset: number, value: unknown): Scalar {
    const view = this.#integersWith(pe, offset);
    if (view === undefined) return block(this, CALLS.swap, pe, offset, value);
    const previous = Atomics.exchange(view, offset, checkOperand(this.#type, value) as number);
    this.#wrote(pe, offset, 1);
    return previous;
  }

  compareExchangeSync(pe: number, offset: number, expected: unknown, value: unknown): Scalar {
    const view = this.#integersWith(pe, offset);
    if (view === undefined) return block(this, CALLS.compareExchange, pe, offset, expected, value);
    const [from, to] = [checkOperand(this.#type, expected) as number, checkOperand(this.#type, value) as number];
    const previous = Atomics.compareExchange(view, offset, from, to);
    this.#wrote(pe, offset, 1);
    return previous;
  }

  putSync(pe: number, offset: number, source: AnyElements, sourceOffset?: number, length?: number): void {
    if (sourceOffset === undefined && length === undefined && this.#putWhole(pe, offset, source)) return;
    block(this, CALLS.put, pe, offset, source, sourceOffset, length);
  }

  getSync(pe: number, offset: number, target: number | AnyElements, targetOffset?: number, length?: number): Elements {
    const done = targetOffset === undefined && length === undefined && this.#getWhole(pe, offset, target as Elements);
    return done ? (target as Elements) : block(this, CALLS.get, pe, offset, target, targetOffset, length);
  }

  clone(): DirectRegionHandle {
    return new DirectRegionHandle(RegionHandle.objectOf(this));
  }

  override release(): void {
    this.#views = [];
    super.release();
  }

  /** The view of a PE's mapped part, if that holds so many elements from `offset`. */
  #viewWith(pe: number, offset: number, length: number): Elements | undefined {
    const view = typeof pe === "number" ? this.#views[pe] : undefined;
    const inside =
      view !== undefined && typeof offset === "number" && offset >>> 0 === offset && offset + length <= view.length;
    return inside ? view : undefined;
  }

  /** As `#viewWith`, for an element that `Atomics` can reach. */
  #integersWith(pe: number, offset: number): Int32Array | undefined {
    return this.#type.float || hasLostPeer() ? undefined : (this.#viewWith(pe, offset, 1) as Int32Array | undefined);
  }

  /** As `#viewWith`, for a plain copy of all of `array`. An empty one may be detached, and needs the general form. */
  #viewToCopy(pe: number, offset: number, array: unknown): Elements | undefined {
    const length = IS_X86 && array instanceof this.#type.Array ? array.length : 0;
    return length > 0 ? this.#viewWith(pe, offset, length) : undefined;
  }

  #putWhole(pe: number, offset: number, source: AnyElements): boolean {
    const view = this.#viewToCopy(pe, offset, source);
    if (view === undefined) return false;
    const { length } = source;
    view.set(source as never, offset);
    x86Fence();
    this.#wrote(pe, offset, length);
    return true;
  }

  #getWhole(pe: number, offset: number, target: Elements): boolean {
    const view = this.#viewToCopy(pe, offset, target);
    if (view === undefined || hasLostPeer()) return false;
    // For a few elements, making a subarray costs more than copying them. But this PE's part may overlap the target.
    const copied = target.length <= 8 && !this.#memory.isOwn(pe) && copyNumbers(view, offset, target);
    if (!copied) target.set(view.subarray(offset, offset + target.length) as never);
    x86Fence();
    return true;
  }

  #loadPortably(pe: number, offset: number): Scalar {
    const view = this.#integersWith(pe, offset);
    return view === undefined ? block(this, CALLS.load, pe, offset) : Atomics.load(view, offset);
  }

  #storePortably(pe: number, offset: number, value: unknown): void {
    const view = this.#integersWith(pe, offset);
    if (view === undefined) return void block(this, CALLS.store, pe, offset, value);
    Atomics.store(view, offset, checkOperand(this.#type, value) as number);
    this.#wrote(pe, offset, 1);
  }

  /** The owner sets its flags before it looks at its memory, so either it sees the write or this sees the flag. */
  #wrote(pe: number, offset: number, length: number): void {
    const control = this.#controls[pe];
    if (!IS_X86 || (control[WATCHING] | control[LOGGING]) !== 0) this.#tellOwner(pe, offset, length);
  }

  #tellOwner(pe: number, offset: number, length: number): void {
    this.#memory.logWrite(pe, offset, length);
    if (Atomics.load(this.#controls[pe], WATCHING) !== 0) native.wakeForWrite(this.#memory.owners[pe]);
  }
}

// Indexing a BigInt64Array leaves compiled code, and an f64 view of the same bytes does not. So values below 2³², as
// counters and flags have, are moved as the bits of an f64, which is still one 64-bit access.
const float = new Float64Array(1);
const halves = new Uint32Array(float.buffer);

/** Undefined for a value that needs more than 32 bits. */
function loadSmall(bits: Float64Array, offset: number): bigint | undefined {
  float[0] = bits[offset];
  return halves[1] === 0 ? toBigInt(halves[0]) : undefined;
}

/** False, with nothing stored, unless `value` is a number that fits a u32. */
function storeSmall(bits: Float64Array, offset: number, value: unknown): boolean {
  if (typeof value !== "number" || value >>> 0 !== value) return false;
  halves[0] = value;
  halves[1] = 0;
  bits[offset] = float[0];
  return true;
}

/** Gives up, with false, at a NaN, whose bits would not survive as a number. */
function copyNumbers(from: Elements, offset: number, into: Elements): boolean {
  for (let index = 0; index < into.length; index++) {
    const value = from[offset + index];
    if (Number.isNaN(value)) return false;
    into[index] = value;
  }
  return true;
}
