const word = new Int32Array(1);

/**
 * Orders this thread's plain accesses to mapped memory, for the processor and the JIT alike. An aligned access is
 * atomic by itself, so this beside a plain one serves every element type, and leaves the element's cache line shared.
 */
export function fence(): void {
  Atomics.add(word, 0, 0);
}
