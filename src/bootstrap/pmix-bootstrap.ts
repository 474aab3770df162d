import { native } from "../native/index.ts";
import { complain } from "./exit.ts";
import { LaunchedBootstrap } from "./launched-bootstrap.ts";

/** For Open MPI's mpirun and `srun --mpi=pmix`. */
export class PmixBootstrap extends LaunchedBootstrap {
  readonly #client = new native.Pmix();
  readonly pe = this.#client.rank;
  readonly size = this.#client.size;

  constructor() {
    super();
    this.reportExit();
  }

  protected exchange(card: Uint8Array): Promise<Uint8Array[]> {
    return this.#client.allgather(card);
  }

  protected meet(): Promise<unknown> {
    return this.#client.barrier();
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
