import { fs } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { native } from "../native/index.ts";
import { complain } from "./exit.ts";
import { LineSocket } from "./line-socket.ts";
import { PmiClient } from "./pmi-client.ts";
import type { Store } from "./store.ts";

/** The store of MPICH's mpiexec and `srun --mpi=pmi2`. */
export class PmiStore implements Store {
  readonly remoteGets = true;
  /** The puts since the last fence, which reports their failures. */
  readonly #puts: Promise<unknown>[] = [];

  constructor(
    readonly pe: number,
    readonly size: number,
    private readonly client: PmiClient,
  ) {}

  put(key: string, value: Uint8Array): void {
    this.#puts.push(this.client.put(`${key}-pe${this.pe}`, Buffer.from(value).toString("base64url")));
  }

  fence(): Promise<unknown> {
    return Promise.all([...this.#puts.splice(0), this.client.barrier()]);
  }

  async get(pe: number, key: string): Promise<Uint8Array> {
    return new Uint8Array(Buffer.from(await this.client.get(`${key}-pe${pe}`), "base64url"));
  }

  finalize(): void {
    this.client.finalize();
  }

  abort(cause: string, exitCode: number): void {
    complain(`PE ${this.pe} ${cause}`);
    this.client.abort(exitCode);
  }
}

/** Connects to the server that the launcher's variables name. */
export async function connectPmi(): Promise<Store> {
  const variables = ["PMI_FD", "PMI_RANK", "PMI_SIZE"];
  const [fd, pe, size] = variables.map((name) => Number(process.env[name]));
  if (![fd, pe, size].every(Number.isInteger) || pe < 0 || pe >= size) {
    const given = variables.map((name) => `${name}=${process.env[name] ?? ""}`).join(", ");
    throw new DistributedError("configuration", `the launcher's variables give no place in a job: ${given}`);
  }
  if (!native.openFiles().includes(fd) || !fs().fstatSync(fd).isSocket()) {
    const advice = "A wrapper between the launcher and Bun must leave that descriptor open.";
    throw new DistributedError("configuration", `PMI_FD names descriptor ${fd}, which is not a socket. ${advice}`);
  }
  const lost = (): never => {
    complain(`PE ${pe} lost its launcher`);
    process.exit(1);
  };
  const client = new PmiClient((receive) => new LineSocket(fd, receive, lost));
  await client.init();
  return new PmiStore(pe, size, client);
}
