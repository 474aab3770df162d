// Sequentially consistent access, from JavaScript, to memory that other processes and Rust's atomics also use.
//
// `Atomics` give that on any processor, and are used for integers of up to 32 bits. They cannot reach floats, and on 64
// bits they allocate a bigint and take some 40 ns. So on x86-64, whose aligned loads and stores are atomic and stay in
// order, those types use a plain access of the element's own width followed by `x86Fence`: the instructions that Rust
// would use. On other processors, what `Atomics` cannot do is left to native code.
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

/** Reads a 32-bit flag beside an atomic access or an `x86Fence`, which on x86-64 orders a plain read of it too. */
export function readFlag(words: Int32Array, index: number): number {
  return IS_X86 ? words[index] : Atomics.load(words, index);
}

/** If true, a read of mapped memory must take the native path, which throws. A loop that waits for that peer then ends. */
export function hasLostPeer(): boolean {
  return readFlag(failedWorlds, 0) !== 0;
}

function usesAtomics({ float, big }: ElementType): boolean {
  return !float && !(big && IS_X86);
}

/** Undefined if native code must do it. */
export function loadElement(view: Elements, offset: number, type: ElementType): Value<DType> | undefined {
  if (usesAtomics(type)) return Atomics.load(view as Int32Array, offset);
  if (!IS_X86) return undefined;
  const value = view[offset];
  x86Fence();
  return value;
}

/** False if native code must do it. */
export function storeElement(view: Elements, offset: number, type: ElementType, value: Value<DType>): boolean {
  if (usesAtomics(type)) Atomics.store(view as Int32Array, offset, value as number);
  else if (IS_X86) {
    view[offset] = value;
    x86Fence();
  } else return false;
  return true;
}
