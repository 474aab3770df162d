// Pipes for a PE's output. `Bun.spawn` would make sockets, and Linux cannot open a socket as /dev/stdout.
import { DistributedError } from "../base/errors.ts";

const O_CLOEXEC = 0o2000000;
const F_SETPIPE_SZ = 1031;

const DEFAULT_BYTES = 64 << 10;
const MAX_BYTES = 512 << 10;
/** Linux allows a user 64 MiB of pipes in all, so one job takes only a part. */
const JOB_BYTES = 16 << 20;

function loadLibc() {
  const { dlopen } = require("bun:ffi") as typeof import("bun:ffi");
  return dlopen("libc.so.6", {
    pipe2: { args: ["ptr", "i32"], returns: "i32" },
    fcntl: { args: ["i32", "i32", "i32"], returns: "i32" },
    close: { args: ["i32"], returns: "i32" },
  }).symbols;
}

let loaded: ReturnType<typeof loadLibc> | undefined;
const libc = () => (loaded ??= loadLibc());

export interface Pipe {
  readonly read: number;
  readonly write: number;
}

/**
 * Makes one of a job's `count` pipes. It is larger than usual where that fits, because at `process.exit` Bun drops
 * whatever `process.stdout` could not yet put in it.
 */
export function openPipe(count: number): Pipe {
  const ends = new Int32Array(2);
  if (libc().pipe2(ends, O_CLOEXEC) !== 0) {
    throw new DistributedError("configuration", "no pipe could be made for its output. Raise `ulimit -n`.");
  }
  const bytes = Math.min(MAX_BYTES, 2 ** Math.floor(Math.log2(JOB_BYTES / count)));
  // If Linux refuses, the pipe works at its usual size.
  if (bytes > DEFAULT_BYTES) libc().fcntl(ends[0], F_SETPIPE_SZ, bytes);
  return { read: ends[0], write: ends[1] };
}

/** Not by node:fs, whose loading would delay the start of the next PE. */
export function closeDescriptor(fd: number): void {
  libc().close(fd);
}
