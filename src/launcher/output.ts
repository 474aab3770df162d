import { fs } from "../base/builtins.ts";
import { signalStatus } from "../bootstrap/signals.ts";

const NEWLINE = 10;
/** A longer line is passed on in pieces, so that the launcher's memory stays bounded. */
const LINE_MAX = 16 << 20;
/** On a terminal, an unfinished line this old is taken for a prompt or a progress bar, and shown. */
const PROMPT_MS = 200;
/** How long a dead PE's stream may stay open and silent. A process that it left behind could hold it for ever. */
const LINGER_MS = 200;

type Descriptor = 1 | 2;

/** Off the main thread, so that a slow reader such as `less` stops neither the watch on the PEs nor Ctrl-C. */
async function writeAll(fd: Descriptor, bytes: Uint8Array): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    const [error, written] = await new Promise<[ErrnoException | null, number]>((resolve) =>
      fs().write(fd, bytes, done, bytes.length - done, null, (error, written) => resolve([error, written])),
    );
    if (!error) done += written;
    else if (error.code === "EAGAIN") await Bun.sleep(1);
    else throw error;
  }
}

/** Merges the PEs' output into this process's, so that no line holds the text of two. */
export class Output {
  #queue: Promise<void> = Promise.resolve();
  /** For each descriptor, the source whose line is unfinished. */
  readonly #midLine: Partial<Record<Descriptor, object>> = {};

  /** `broken` runs when a write fails. There is no message if the reader has left, as `head` does. */
  constructor(private readonly broken: (status: number, message?: string) => void) {}

  /** One line of the launcher's own, on standard error. Resolves when all before it is written too. */
  say(message: string): Promise<void> {
    return this.#write(2, this, Buffer.from(`phyllo: ${message}\n`), "");
  }

  /** Copies `stream` to `fd` with its source's tag before each line, and reads no faster than it can write. */
  async relay(
    stream: ReadableStream<Uint8Array>,
    fd: Descriptor,
    source: { readonly tag: string },
    exited: Promise<unknown>,
  ): Promise<void> {
    const reader = stream.getReader();
    let held: Uint8Array[] = [];
    let heldBytes = 0;
    let timer: Timer | undefined;
    let dead = false;
    let reading = false;
    const release = (): Promise<void> => {
      const bytes = Buffer.concat(held);
      held = [];
      heldBytes = 0;
      return this.#write(fd, reader, bytes, source.tag);
    };
    const watchSilence = (): void => {
      clearTimeout(timer);
      if (dead) timer = setTimeout(() => setImmediate(() => reading && reader.cancel()), LINGER_MS);
      else if (heldBytes > 0 && require("node:tty").isatty(fd)) timer = setTimeout(release, PROMPT_MS);
    };
    exited.then(() => {
      dead = true;
      if (reading) watchSilence();
    });
    for (;;) {
      reading = true;
      watchSilence();
      const { value: chunk } = await reader.read();
      reading = false;
      clearTimeout(timer);
      if (!chunk) return release();
      const whole = heldBytes > LINE_MAX ? chunk.length : chunk.lastIndexOf(NEWLINE) + 1;
      if (whole > 0) {
        held.push(chunk.subarray(0, whole));
        await release();
      }
      held.push(chunk.subarray(whole));
      heldBytes += chunk.length - whole;
    }
  }

  #write(fd: Descriptor, source: object, bytes: Buffer, tag: string): Promise<void> {
    if (bytes.length === 0) return this.#queue;
    const open = this.#midLine[fd];
    const start = open === source ? "" : `${open ? "\n" : ""}${tag}`;
    this.#midLine[fd] = bytes.at(-1) === NEWLINE ? undefined : source;
    // Latin-1 maps bytes to characters and back unchanged.
    const body = tag ? Buffer.from(bytes.toString("latin1").replace(/\n(?!$)/g, `\n${tag}`), "latin1") : bytes;
    const all = start ? Buffer.concat([Buffer.from(start), body]) : body;
    this.#queue = this.#queue.then(() => writeAll(fd, all)).catch((error) => this.#failed(error));
    return this.#queue;
  }

  #failed(error: ErrnoException): void {
    if (error.code === "EPIPE") this.broken(signalStatus("SIGPIPE"));
    else this.broken(1, `could not write the job's output: ${error.message}`);
  }
}
