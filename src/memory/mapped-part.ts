import { checkOperand, type DType, type Elements, type ElementType, toBigInt, type Value } from "../base/dtype.ts";
import { WATCHING_AT } from "../base/generated/control-area.ts";
import { native } from "../native/index.ts";
import { hasLostPeer, IS_X86, loadElement, readFlag, storeElement, x86Fence } from "./atomics.ts";
import { logWrite } from "./write-log.ts";

type Scalar = Value<DType>;

/** The index, in a control area's words, of the flag that is set while its PE sleeps in `waitUntil`. */
const WATCHING = WATCHING_AT / 4;
const float = new Float64Array(1);
const halves = new Uint32Array(float.buffer);

/**
 * A part of a region in mapped memory, which JavaScript reads and writes several times quicker than a native call can.
 * The caller has checked the range. A result of undefined or false leaves the operation to native code.
 */
export class MappedPart {
  /**
   * A part of 64-bit integers, viewed as f64s. Indexing a BigInt64Array leaves compiled code, and this view does not. So
   * values below 2³², as counters and flags have, are moved through it, still by one access of the element's width.
   */
  private readonly bits: Float64Array | undefined;

  /** `owner` is a world PE and `control` its control area. `region` names the region in the write log. */
  constructor(
    readonly view: Elements,
    private readonly type: ElementType,
    private readonly owner: number,
    private readonly control: Int32Array,
    private readonly region: number,
  ) {
    this.bits = type.big && IS_X86 ? new Float64Array(view.buffer) : undefined;
  }

  load(offset: number): Scalar | undefined {
    if (hasLostPeer()) return undefined;
    if (this.bits) {
      float[0] = this.bits[offset];
      x86Fence();
      if (halves[1] === 0) return toBigInt(halves[0]);
    }
    return loadElement(this.view, offset, this.type);
  }

  store(offset: number, value: unknown): boolean {
    if (this.bits && typeof value === "number" && value >>> 0 === value) {
      halves[0] = value;
      halves[1] = 0;
      this.bits[offset] = float[0];
      x86Fence();
    } else if (!storeElement(this.view, offset, this.type, checkOperand(this.type, value))) return false;
    this.wrote(offset, 1);
    return true;
  }

  add(offset: number, value: unknown): Scalar | undefined {
    if (this.type.float || hasLostPeer()) return undefined;
    const previous = Atomics.add(this.view as Int32Array, offset, checkOperand(this.type, value) as number);
    this.wrote(offset, 1);
    return previous;
  }

  swap(offset: number, value: unknown): Scalar | undefined {
    if (this.type.float || hasLostPeer()) return undefined;
    const previous = Atomics.exchange(this.view as Int32Array, offset, checkOperand(this.type, value) as number);
    this.wrote(offset, 1);
    return previous;
  }

  compareExchange(offset: number, expected: unknown, value: unknown): Scalar | undefined {
    if (this.type.float || hasLostPeer()) return undefined;
    const [from, to] = [checkOperand(this.type, expected) as number, checkOperand(this.type, value) as number];
    const previous = Atomics.compareExchange(this.view as Int32Array, offset, from, to);
    this.wrote(offset, 1);
    return previous;
  }

  put(offset: number, source: Elements): boolean {
    if (!IS_X86) return false;
    this.view.set(source as never, offset);
    x86Fence();
    this.wrote(offset, source.length);
    return true;
  }

  /** `mayOverlap` says that the target might be a view of this part. */
  get(offset: number, target: Elements, mayOverlap: boolean): boolean {
    if (!IS_X86 || hasLostPeer()) return false;
    // For a few elements, making a subarray costs more than copying them one by one.
    const copied = target.length <= 8 && !mayOverlap && copyNumbers(this.view, offset, target);
    if (!copied) target.set(this.view.subarray(offset, offset + target.length) as never);
    x86Fence();
    return true;
  }

  /** Tells an owner that waits on its memory. The owner sets its flags before it looks, so one of the two sees the other. */
  private wrote(offset: number, length: number): void {
    logWrite(this.control, this.region, offset, length);
    if (readFlag(this.control, WATCHING) !== 0) native.wakeForWrite(this.owner);
  }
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
