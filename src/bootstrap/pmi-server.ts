import { decodeValue, formatMessage, LINE_MAX, openSocket, type PmiFields, type PmiMessage } from "./pmi-wire.ts";

/** What the server knows of one PE. */
interface PmiPeer {
  /** It has called `init`. */
  joined: boolean;
  /** It has finished cleanly. */
  finalized: boolean;
  /** Its end of the socket has closed. */
  closed: boolean;
}

interface PmiEvents {
  /** `cause` completes "PE 3 ...". */
  abort(pe: number, cause: string, exitCode: number): void;
  /** A PE has called `init`. */
  joined(): void;
  /** A PE has begun to wait for all the others. */
  barrier(): void;
}

/** Serves PMI-1 to the PEs of one job, each on a socket that it inherited. */
export class PmiServer {
  readonly peers: PmiPeer[];
  readonly #values = new Map<string | undefined, string>();
  readonly #sockets: Promise<Bun.Socket>[] = [];
  #waiting: number[] = [];

  constructor(
    size: number,
    private readonly events: PmiEvents,
  ) {
    this.peers = Array.from({ length: size }, () => ({ joined: false, finalized: false, closed: false }));
  }

  get inBarrier(): boolean {
    return this.#waiting.length > 0;
  }

  attach(pe: number, fd: number): void {
    const close = (): void => {
      this.peers[pe].closed = true;
    };
    this.#sockets[pe] = openSocket(fd, (message) => this.#serve(pe, message), close);
  }

  async #reply(pe: number, cmd: string, fields: PmiFields = {}): Promise<void> {
    (await this.#sockets[pe]).write(formatMessage({ cmd, rc: 0, ...fields }));
  }

  #serve(pe: number, message: PmiMessage): unknown {
    switch (message.cmd) {
      case "init":
        this.peers[pe].joined = true;
        this.events.joined();
        return this.#reply(pe, "response_to_init", { pmi_version: 1, pmi_subversion: 1 });
      case "get_maxes":
        return this.#reply(pe, "maxes", { kvsname_max: 256, keylen_max: 64, vallen_max: LINE_MAX });
      case "get_my_kvsname":
        return this.#reply(pe, "my_kvsname", { kvsname: "phyllo" });
      case "put":
        this.#values.set(message.key, message.value ?? "");
        return this.#reply(pe, "put_result");
      case "get": {
        const value = this.#values.get(message.key);
        return this.#reply(pe, "get_result", value === undefined ? { rc: -1, msg: "key_not_found" } : { value });
      }
      case "barrier_in":
        if (this.#waiting.push(pe) < this.peers.length) return this.events.barrier();
        return this.#waiting.splice(0).map((waiter) => this.#reply(waiter, "barrier_out"));
      case "get_absentees": {
        const present = new Set(this.#waiting);
        const pes = present.has(pe) ? [...this.peers.keys()].filter((other) => !present.has(other)) : [];
        return this.#reply(pe, "absentees", { pes: pes.join(",") });
      }
      case "finalize":
        this.peers[pe].finalized = true;
        return this.#reply(pe, "finalize_ack");
      case "abort":
        return this.events.abort(pe, decodeValue(message.message ?? "").toString(), Number(message.exitcode));
      default:
        return this.#reply(pe, "error", { rc: -1, msg: "unknown_command" });
    }
  }
}
