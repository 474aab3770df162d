import { DistributedError } from "../base/errors.ts";
import { complain } from "./exit.ts";

/** The call that is waiting in a fence, as a report of a long wait names it. */
export type Occasion = "init" | "shutdown";

/** The key-value store through which the PEs of a job meet. Its operations are PMI's. */
export interface Store {
  readonly pe: number;
  readonly size: number;
  /** Whether each `get` is a request to a server. In the other stores, a fence fetches every value. */
  readonly remoteGets?: boolean;
  /** How long a fence may take if the program sets no `timeoutMs`. The default is no limit. */
  readonly defaultTimeoutMs?: number;
  /** Publishes a value under this PE's number and a key that it has not used before. */
  put(key: string, value: Uint8Array): void;
  /** Collective. A barrier, after which all that was put before it can be read, until the next fence. */
  fence(): Promise<unknown>;
  get(pe: number, key: string): Uint8Array | Promise<Uint8Array>;
  /** Has the other PEs ended. `cause` completes "PE 3 ...". It may run at exit, and so must not await. */
  abort(cause: string, exitCode: number): void;
  /** Tells the launcher, at exit, that this PE finished cleanly. With it, any other exit calls `abort`. */
  finalize?(): void;
  /** The PEs that have not entered the fence in which this one waits. */
  absentees?(): Promise<number[]>;
  /** Fails a fence that has outlasted its time limit. In a store that cannot, the job is aborted. */
  timeOut?(limitMs: number, occasion: Occasion): void;
  /** Frees the store's connections. */
  close?(): Promise<void>;
}

/** What one PE has put since the last fence: the values by key, in base64. */
export type Contribution = Record<string, string>;

/** The part of a store whose fence is an allgather of the PEs' contributions, which makes `get` a local look-up. */
export abstract class CollectingStore {
  #own: Contribution = {};
  #all: Readonly<Record<number, Contribution>> = [];

  constructor(
    readonly pe: number,
    readonly size: number,
  ) {}

  /** Resolves to every PE's contribution, by its number. */
  protected abstract collect(own: Contribution): Promise<Readonly<Record<number, Contribution>>>;

  put(key: string, value: Uint8Array): void {
    this.#own[key] = value.toBase64();
  }

  async fence(): Promise<void> {
    const own = this.#own;
    this.#own = {};
    this.#all = await this.collect(own);
  }

  get(pe: number, key: string): Uint8Array {
    const value = this.#all[pe]?.[key];
    if (value !== undefined) return new Uint8Array(Buffer.from(value, "base64"));
    const message = `PE ${pe} is at another step of init or shutdown than PE ${this.pe}. Give every PE the same settings.`;
    throw new DistributedError("configuration", message, { pes: [pe] });
  }
}

/** The store of a job of one PE with no launcher. */
export class SingleProcessStore extends CollectingStore implements Store {
  protected async collect(own: Contribution): Promise<Contribution[]> {
    return [own];
  }

  abort(cause: string): void {
    complain(`PE 0 ${cause}`);
  }
}
