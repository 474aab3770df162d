import { fs } from "../base/builtins.ts";
import { LineSplitter } from "./wire.ts";

/** Lines of text over the socket between a launcher and a PE. It avoids node:net, which takes milliseconds to load. */
export class LineSocket {
  /** Set by the constructor, as Bun opens a descriptor before `connect` returns. */
  #socket: Bun.Socket | undefined;
  /** What the kernel's buffer had no room for. */
  #unsent: Buffer = Buffer.alloc(0);

  /** Takes `fd` over. Lines that the peer sent before it exited are received before `closed` is called. */
  constructor(
    private readonly fd: number,
    receive: (line: string) => void,
    closed: () => void,
  ) {
    const [lines, decoder] = [new LineSplitter(), new TextDecoder()];
    const socket: Bun.SocketHandler<undefined> = {
      open: (opened) => {
        this.#socket = opened;
      },
      data: (_, chunk) => {
        for (const line of lines.take(decoder.decode(chunk, { stream: true }))) receive(line);
      },
      drain: () => this.#flush(),
      close: closed,
    };
    Bun.connect({ fd, socket } as never).catch(closed);
  }

  /** Writes at once if the kernel has room, so a short line can be sent from an exit handler. */
  send(line: string): void {
    this.#unsent = Buffer.concat([this.#unsent, Buffer.from(`${line}\n`)]);
    this.#flush();
  }

  /** Whether the socket keeps this process alive, as it does at first. */
  keepAlive(wanted: boolean): void {
    if (wanted) this.#socket?.ref();
    else this.#socket?.unref();
  }

  close(): void {
    this.#socket?.end();
  }

  /** Blocks until the peer sends something, and discards that. False at the stream's end or the time-out. */
  skipInput(timeoutMs: number): boolean {
    for (const deadline = performance.now() + timeoutMs; performance.now() < deadline; Bun.sleepSync(1)) {
      this.#flush();
      try {
        return fs().readSync(this.fd, Buffer.alloc(4096)) > 0;
      } catch (error) {
        if ((error as ErrnoException).code !== "EAGAIN") break;
      }
    }
    return false;
  }

  #flush(): void {
    if (this.#unsent.length === 0) return;
    const written = this.#socket?.write(this.#unsent) ?? -1;
    // A negative count means that the peer has gone.
    this.#unsent = this.#unsent.subarray(written < 0 ? this.#unsent.length : written);
  }
}
