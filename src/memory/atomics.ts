// Sequentially consistent access, from JavaScript, to memory that other processes and Rust's atomics also use.
//
// `Atomics` give that on any processor, but cannot reach floats, take some 40 ns on 64 bits, and on x86-64 load by a
// locked write. There aligned loads and stores are atomic and stay in order, so Phyllo does as Rust's compiler does: a
// plain access of the element's own width, and a fence. Other processors use `Atomics`, or else native code.
import type { DType, Elements, ElementType, Value } from "../base/dtype.ts";
import { native } from "../native/index.ts";

export const IS_X86: boolean = process.arch === "x64";

const scratch = new Int32Array(1);
/** Its one element is not zero once a peer is lost. As a module's constant it costs compiled code a single load. */
const failedWorlds = new Int32Array(native.failedWorlds());

/** A full fence on x86-64 alone, where any locked instruction is one. The JIT moves no access across it either. */
export function x86Fence(): void {
  Atomics.add(scratch, 0, 0);
}

/** If true, reads of mapped memory must take the native path, which throws. That ends a loop which awaits the peer. */
export function hasLostPeer(): boolean {
  return (IS_X86 ? failedWorlds[0] : Atomics.load(failedWorlds, 0)) !== 0;
}

/** Undefined if native code must do it. */
export function loadElement(view: Elements, offset: number, type: ElementType): Value<DType> | undefined {
  if (!IS_X86) return type.float ? undefined : Atomics.load(view as Int32Array, offset);
  const value = view[offset];
  x86Fence();
  return value;
}
