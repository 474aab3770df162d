// A client of the PMI-1 wire protocol, whose lines look like `cmd=get kvsname=job key=address`.
import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { LineSocket } from "./line-socket.ts";

/** Servers read a line into a buffer of this size. */
const LINE_MAX = 1024;
/** What a `put` line needs beside its value and the store's name. */
const PUT_OVERHEAD = 100;
/** What the count before a value's first piece needs. */
const COUNT_WIDTH = 8;
const LAST_REPLY_MS = 1000;

/** The `cmd` of the reply to each request. */
const REPLIES = {
  init: "response_to_init",
  get_maxes: "maxes",
  get_my_kvsname: "my_kvsname",
  put: "put_result",
  get: "get_result",
  barrier_in: "barrier_out",
};

/** A line's fields. Their values hold no space and no "=". */
type Fields = Record<string, string | number>;
type Reply = Record<string, string | undefined>;

interface Request extends PromiseWithResolvers<Reply> {
  readonly fields: Fields & { cmd: keyof typeof REPLIES };
}

const misconfigured = (message: string) => new DistributedError("configuration", message);

export class PmiClient {
  readonly #socket: LineSocket;
  /** Those that have no reply yet. Only the first has been sent, as Slurm's server takes each read for one line. */
  readonly #requests: Request[] = [];
  #storeName = "";
  /** The most characters of a value that one `put` carries. */
  #pieceLength = 0;

  /** `open` makes the connection to the server, whose lines it passes to `receive`. */
  constructor(open: (receive: (line: string) => void) => LineSocket) {
    this.#socket = open((line) => this.#answer(line));
  }

  /** Comes before any other request. */
  async init(): Promise<void> {
    await this.#request({ cmd: "init", pmi_version: 1, pmi_subversion: 1 });
    const { vallen_max } = await this.#request({ cmd: "get_maxes" });
    this.#storeName = (await this.#request({ cmd: "get_my_kvsname" })).kvsname ?? "";
    const room = Math.min(Number(vallen_max), LINE_MAX - PUT_OVERHEAD - this.#storeName.length);
    this.#pieceLength = Math.floor(room) - COUNT_WIDTH;
    if (!(this.#pieceLength > 0)) throw misconfigured("the launcher's PMI server leaves no room for a value in a line");
  }

  /** Takes a value of any length. It goes in pieces, the first of which starts with their count. */
  put(key: string, value: string): Promise<unknown> {
    const length = this.#pieceLength;
    const pieces = Math.max(1, Math.ceil(value.length / length));
    const puts = Array.from({ length: pieces }, (_, i) => {
      const piece = (i === 0 ? `${pieces}:` : "") + value.slice(i * length, (i + 1) * length);
      return this.#request({ cmd: "put", kvsname: this.#storeName, key: `${key}-${i}`, value: piece });
    });
    return Promise.all(puts);
  }

  /** What any PE put before the last barrier. */
  async get(key: string): Promise<string> {
    const piece = async (i: number): Promise<string> =>
      (await this.#request({ cmd: "get", kvsname: this.#storeName, key: `${key}-${i}` })).value ?? "";
    const first = await piece(0);
    let [, pieces, value] = /^(\d{1,7}):(.*)$/.exec(first) ?? [];
    if (!pieces)
      throw misconfigured(`the launcher's PMI server has ${show(first)} under ${key}, which no PE put there`);
    for (let i = 1; i < Number(pieces); i++) value += await piece(i);
    return value;
  }

  barrier(): Promise<unknown> {
    return this.#request({ cmd: "barrier_in" });
  }

  /** Blocks, so that it can run at exit. MPICH's server fails the job if it cannot deliver its reply. */
  finalize(): void {
    this.#send({ cmd: "finalize" });
    this.#socket.skipInput(LAST_REPLY_MS);
  }

  /** Asks the server to end the job. Blocks, so that it can run at exit. */
  abort(exitcode: number): void {
    // MPICH drops the output that it has not yet read, so a request first gives it a turn in which to read.
    this.#send({ cmd: "get_maxes" });
    this.#socket.skipInput(LAST_REPLY_MS);
    this.#send({ cmd: "abort", exitcode });
  }

  #request(fields: Request["fields"]): Promise<Reply> {
    const request = { fields, ...Promise.withResolvers<Reply>() };
    if (this.#requests.push(request) === 1) this.#send(fields);
    this.#socket.keepAlive(true);
    return request.promise;
  }

  #answer(line: string): void {
    const request = this.#requests.shift();
    if (this.#requests.length > 0) this.#send(this.#requests[0].fields);
    else this.#socket.keepAlive(false);
    if (!request) return;
    const { cmd } = request.fields;
    const reply: Reply = Object.fromEntries(line.split(" ").map((word) => word.split("=", 2)));
    const { rc = "0", msg = rc } = reply;
    if (Number(rc) !== 0) request.reject(misconfigured(`the launcher refused PMI's ${cmd}: ${msg}`));
    else if (reply.cmd === REPLIES[cmd]) request.resolve(reply);
    else request.reject(misconfigured(`the launcher answered PMI's ${cmd} with ${show(line)}`));
  }

  #send(fields: Fields): void {
    const words = Object.entries(fields).map(([name, value]) => `${name}=${value}`);
    this.#socket.send(words.join(" "));
  }
}
