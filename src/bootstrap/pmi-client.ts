import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { formatMessage, LINE_MAX, openSocket, type PmiFields, type PmiMessage } from "./pmi-wire.ts";

const LAST_REPLY_MS = 1000;
/** Slurm's server takes a read for one line. Phyllo's own takes this many requests at once, which fit a socket's buffer. */
const OWN_WINDOW = 32;

interface Request extends PromiseWithResolvers<PmiMessage> {
  readonly fields: PmiFields;
}

function isSocket(fd: number): boolean {
  try {
    return fs().fstatSync(fd).isSocket();
  } catch {
    return false;
  }
}

function refusal({ cmd }: PmiFields, { msg, rc }: PmiMessage): DistributedError {
  return new DistributedError("configuration", `the launcher refused PMI's ${cmd}: ${msg ?? rc}`);
}

/** A connection to a PMI-1 server, which answers requests in order. */
export class PmiClient {
  #socket!: Bun.Socket;
  /** Those that have no reply yet. The first `window` of them have been sent. */
  readonly #requests: Request[] = [];
  /** Answered at once, and so ahead of the barrier that they ask about. */
  readonly #inquiries: ((reply: PmiMessage) => void)[] = [];
  #space = "";
  #valueMax = LINE_MAX;

  private constructor(
    private readonly fd: number,
    private readonly window: number,
  ) {}

  /** `lost` runs if the server goes away. */
  static async connect(fd: number, ownLauncher: boolean, lost: () => void): Promise<PmiClient> {
    if (!ownLauncher && !isSocket(fd)) {
      const advice = "A wrapper between the launcher and Bun must leave that descriptor open.";
      throw new DistributedError("configuration", `PMI_FD names descriptor ${fd}, which is not a socket. ${advice}`);
    }
    const client = new PmiClient(fd, ownLauncher ? OWN_WINDOW : 1);
    client.#socket = await openSocket(fd, (message) => client.#answer(message), lost);
    const greeted = client.#request({ cmd: "init", pmi_version: 1, pmi_subversion: 1 });
    // Phyllo's own server refuses no greeting, has one space of keys, and takes any value that fits a line.
    if (!ownLauncher) await Promise.all([greeted, client.#askLimits()]);
    return client;
  }

  async #askLimits(): Promise<void> {
    this.#valueMax = Number((await this.#request({ cmd: "get_maxes" })).vallen_max);
    this.#space = (await this.#request({ cmd: "get_my_kvsname" })).kvsname ?? "";
  }

  #request(fields: PmiFields): Promise<PmiMessage> {
    const request = { fields, ...Promise.withResolvers<PmiMessage>() };
    if (this.#requests.push(request) <= this.window) this.#send(fields);
    this.#socket.ref();
    return request.promise;
  }

  #answer(reply: PmiMessage): void {
    if (reply.cmd === "absentees") {
      this.#inquiries.shift()?.(reply);
      return;
    }
    const request = this.#requests.shift();
    const next = this.#requests[this.window - 1];
    if (next) this.#send(next.fields);
    if (this.#requests.length === 0) this.#socket.unref();
    if (Number(reply.rc ?? 0) === 0) request?.resolve(reply);
    else request?.reject(refusal(request.fields, reply));
  }

  #send(fields: PmiFields): void {
    this.#socket.write(formatMessage(fields));
  }

  /** A value of any length. It goes in pieces, and the first says how many there are. A barrier may follow at once. */
  put(key: string, value: string): Promise<unknown> {
    // A put's other fields take at most 100 characters beside the name, and a value's count of pieces at most 8.
    const room = Math.min(this.#valueMax, LINE_MAX - 100 - this.#space.length) - 8;
    const pieces = Math.max(1, Math.ceil(value.length / room));
    const puts = Array.from({ length: pieces }, (_, i) => {
      const piece = (i === 0 ? `${pieces}:` : "") + value.slice(i * room, (i + 1) * room);
      return this.#request({ cmd: "put", kvsname: this.#space, key: `${key}-${i}`, value: piece });
    });
    return Promise.all(puts);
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

  /** The PEs that this one's barrier still waits for. Only Phyllo's own server takes this request. */
  async absentees(): Promise<number[]> {
    this.#send({ cmd: "get_absentees" });
    const { pes } = await new Promise<PmiMessage>((resolve) => this.#inquiries.push(resolve));
    return pes ? pes.split(",").map(Number) : [];
  }

  /** Asks the server to end the job. There is no reply. */
  abort(fields: { exitcode: number; message?: string }): void {
    this.#send({ cmd: "abort", ...fields });
  }

  finalize(): void {
    this.#send({ cmd: "finalize" });
  }

  /** Blocks until the server has had a turn, in which it passes on whatever this PE has printed. */
  catchUp(): void {
    this.#send({ cmd: "get_maxes" });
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
