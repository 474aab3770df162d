import type { Socket } from "node:net";
import { LineSplitter, parseMessage } from "../wire.ts";
import { MESSAGES, type Message } from "./messages.ts";

/** The rendezvous's messages over one TCP connection. A line that is not one of them closes it. */
export class Channel {
  readonly lines = new LineSplitter();
  /** Sees each message as it arrives, and returns true for those that `receive` should not. */
  intercept: (message: Message) => boolean = () => false;
  readonly closed: Promise<void>;
  readonly #inbox: Message[] = [];
  readonly #readers: ((message: Message | undefined) => void)[] = [];
  #open = true;

  constructor(readonly socket: Socket) {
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

  send(message: Message): void {
    if (this.socket.writable) this.socket.write(`${JSON.stringify(message)}\n`);
  }

  /** The next message, or undefined once the channel has closed. */
  receive(): Promise<Message | undefined> {
    if (this.#inbox.length > 0 || !this.#open) return Promise.resolve(this.#inbox.shift());
    return new Promise((resolve) => this.#readers.push(resolve));
  }

  /** Closes once all that was sent has left, and keeps the process alive until then. */
  close(): Promise<void> {
    // A whole turn of the event loop first reads what has come. A rank that closes because a peer has exited must still
    // hear that peer's abort.
    const destroy = () => setImmediate(() => setImmediate(() => this.socket.destroy()));
    if (!this.socket.destroyed) this.socket.ref().end(destroy);
    return this.closed;
  }

  #parse(text: string): void {
    for (const line of this.lines.take(text)) {
      const message = parseMessage(MESSAGES, line);
      if (!message) return void this.socket.destroy();
      if (this.intercept(message)) continue;
      const reader = this.#readers.shift();
      if (reader) reader(message);
      else this.#inbox.push(message);
    }
  }
}
