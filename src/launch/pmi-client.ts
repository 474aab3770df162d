import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { formatMessage, LINE_MAX, openSocket, type PmiMessage } from "./pmi-wire.ts";

const LAST_REPLY_MS = 1000;

/** A connection to a PMI-1 server. One request is out at a time, as Slurm's server takes a read for one line. */
export class PmiClient {
  #socket!: Bun.Socket;
  #reply: ((message: PmiMessage) => void) | undefined;
  #previous: Promise<unknown> = Promise.resolve();
  #space = "";
  /** The characters that one value may hold. */
  #room = 0;

  private constructor(private readonly fd: number) {}

  /** `lost` runs if the server goes away. */
  static async connect(fd: number, lost: () => void): Promise<PmiClient> {
    const file = await Bun.file(fd)
      .stat()
      .catch(() => undefined);
    if (!file?.isSocket()) {
      const advice = "A wrapper between the launcher and Bun must leave that descriptor open.";
      throw new DistributedError("configuration", `PMI_FD names descriptor ${fd}, which is not a socket. ${advice}`);
    }
    const client = new PmiClient(fd);
    client.#socket = await openSocket(fd, (message) => client.#reply?.(message), lost);
    await client.#request({ cmd: "init", pmi_version: 1, pmi_subversion: 1 });
    const maxes = await client.#request({ cmd: "get_maxes" });
    client.#space = (await client.#request({ cmd: "get_my_kvsname" })).kvsname ?? "";
    // A put's other fields take at most 100 characters beside the name, and a value's count of pieces at most 8.
    client.#room = Math.min(Number(maxes.vallen_max), LINE_MAX - 100 - client.#space.length) - 8;
    return client;
  }

  #request(fields: Record<string, string | number>): Promise<PmiMessage> {
    const turn = this.#previous.then(async () => {
      const { promise, resolve } = Promise.withResolvers<PmiMessage>();
      this.#reply = resolve;
      this.#socket.ref();
      this.#socket.write(formatMessage(fields));
      const reply = await promise;
      this.#socket.unref();
      if (Number(reply.rc ?? 0) === 0) return reply;
      throw new DistributedError("configuration", `the launcher refused PMI's ${fields.cmd}: ${reply.msg ?? reply.rc}`);
    });
    this.#previous = turn.catch(() => {});
    return turn;
  }

  /** A value of any length. It goes in pieces, and the first says how many there are. */
  async put(key: string, value: string): Promise<void> {
    const pieces = Math.max(1, Math.ceil(value.length / this.#room));
    for (let i = 0; i < pieces; i++) {
      const piece = (i === 0 ? `${pieces}:` : "") + value.slice(i * this.#room, (i + 1) * this.#room);
      await this.#request({ cmd: "put", kvsname: this.#space, key: `${key}-${i}`, value: piece });
    }
  }

  /** What any PE put before the last barrier. */
  async get(key: string): Promise<string> {
    const piece = async (i: number): Promise<string> =>
      (await this.#request({ cmd: "get", kvsname: this.#space, key: `${key}-${i}` })).value ?? "";
    let [pieces, value] = (await piece(0)).split(":");
    for (let i = 1; i < Number(pieces); i++) value += await piece(i);
    return value;
  }

  async barrier(): Promise<void> {
    await this.#request({ cmd: "barrier_in" });
  }

  /** Asks the server to end the job. There is no reply. */
  abort(fields: { exitcode: number; message?: string }): void {
    this.#socket.write(formatMessage({ cmd: "abort", ...fields }));
  }

  finalize(): void {
    this.#socket.write(formatMessage({ cmd: "finalize" }));
  }

  /** Blocks until the server has had a turn, in which it passes on whatever this PE has printed. */
  catchUp(): void {
    this.#socket.write(formatMessage({ cmd: "get_maxes" }));
    this.skipReply();
  }

  /** Blocks, so that it can run at exit. */
  skipReply(): void {
    for (const deadline = performance.now() + LAST_REPLY_MS; performance.now() < deadline; Bun.sleepSync(1)) {
      try {
        fs().readSync(this.fd, Buffer.alloc(LINE_MAX));
        return;
      } catch (error) {
        if ((error as ErrnoException).code !== "EAGAIN") return;
      }
    }
  }
}
