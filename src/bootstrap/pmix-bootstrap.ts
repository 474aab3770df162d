import { native } from "../native/index.ts";
import { complain } from "./exit.ts";
import { LaunchedBootstrap } from "./launched-bootstrap.ts";

/** For Open MPI's mpirun and `srun --mpi=pmix`. */
export class PmixBootstrap extends LaunchedBootstrap {
  readonly #client = new native.Pmix();
  readonly pe = this.#client.rank;
  readonly size = this.#client.size;
  #rounds = 0;

  constructor() {
    super();
    this.reportExit();
  }

  protected async exchange(value: Uint8Array): Promise<Uint8Array[]> {
    const key = `phyllo.${this.#rounds++}`;
    this.#client.put(key, value);
    await this.#client.fence(true);
    return Array.from({ length: this.size }, (_, rank) => this.#client.get(rank, key));
  }

  protected meet(): Promise<unknown> {
    return this.#client.fence(false);
  }

  protected finalize(): void {
    this.#client.finalize();
  }

  protected report(cause: string, exitCode: number): void {
    complain(`PE ${this.pe} ${cause}`);
    try {
      this.#client.abort(exitCode, `PE ${this.pe} ${cause}`);
    } catch {
      // The launcher is gone or is ending the job already, and this exit would end it in any case.
    }
  }
}
