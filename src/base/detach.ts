/** Empties every view of `buffer`, and lets go of its memory. */
export function detach(buffer: ArrayBuffer | undefined): void {
  try {
    if (buffer && !buffer.detached) buffer.transfer(0);
  } catch {
    // Bun refuses while I/O uses the buffer. The memory then stays with it until it is collected.
  }
}
