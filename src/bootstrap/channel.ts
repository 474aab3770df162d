import { connect, type Socket } from "node:net";
import { LineSplitter } from "./lines.ts";

/** Takes over a socket that this process has inherited or made for a child. */
export const socketOf = (fd: number): Socket => connect({ fd } as never);

/** JSON objects over a socket, one a line. Anything else, or a line past the limit, closes it. */
export class Channel<In extends object, Out extends object> {
  readonly socket: Socket;
  /** The most characters in one incoming line. */
  limit: number;
  /** Sees each message as it arrives, and returns true for those that `receive` should not. */
  intercept: (message: In) => boolean = () => false;
  readonly closed: Promise<void>;
  readonly #inbox: In[] = [];
  readonly #readers: ((message: In | undefined) => void)[] = [];
  readonly #lines = new LineSplitter();
  #open = true;

  constructor(socket: Socket, limit = 2 ** 28) {
    this.socket = socket;
    this.limit = limit;
    socket.setEncoding("utf8");
    socket.on("data", (text: string) => this.#parse(text));
    socket.on("error", () => socket.destroy());
    socket.on("end", () => socket.destroy());
    this.closed = new Promise((resolve) => {
      socket.on("close", () => {
        this.#open = false;
        for (const reader of this.#readers.splice(0)) reader(undefined);
        resolve();
      });
    });
  }

  send(message: Out): void {
    if (this.socket.writable) this.socket.write(`${JSON.stringify(message)}\n`);
  }

  /** The next message, or undefined once the channel has closed. */
  receive(): Promise<In | undefined> {
    if (this.#inbox.length > 0 || !this.#open) return Promise.resolve(this.#inbox.shift());
    return new Promise((resolve) => this.#readers.push(resolve));
  }

  /** Closes once all that was sent has left. */
  close(): void {
    if (!this.socket.destroyed) this.socket.end(() => this.socket.destroy());
  }

  #parse(text: string): void {
    for (const line of this.#lines.take(text)) {
      const message = line.length <= this.limit ? parseObject<In>(line) : undefined;
      if (!message) return void this.socket.destroy();
      if (this.intercept(message)) continue;
      const reader = this.#readers.shift();
      if (reader) reader(message);
      else this.#inbox.push(message);
    }
    if (this.#lines.partial.length > this.limit) this.socket.destroy();
  }
}

function parseObject<T>(line: string): T | undefined {
  try {
    const value = JSON.parse(line);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}
