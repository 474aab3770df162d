import { native } from "../native/index.ts";
import { type Bootstrap, complain, failureStatus, watchExit } from "./bootstrap.ts";

/** For Open MPI's mpirun and `srun --mpi=pmix`. The connection lasts until exit and serves one world after another. */
export class PmixBootstrap implements Bootstrap {
  readonly #client = new native.Pmix();
  readonly pe = this.#client.rank;
  readonly size = this.#client.size;
  #finished = false;
  #failed = false;

  constructor() {
    watchExit((cause, exitCode) => (this.#finished ? this.#client.finalize() : this.#fail(cause, exitCode)));
  }

  allgather(card: Uint8Array): Promise<Uint8Array[]> {
    this.#finished = false;
    return this.#client.allgather(card);
  }

  async barrier(): Promise<void> {
    this.#finished = false;
    await this.#client.barrier();
  }

  async close(): Promise<void> {
    this.#finished = true;
  }

  abort(reason: string, exitCode: number): never {
    this.#finished = false;
    this.#fail(`aborted the job: ${reason}`, failureStatus(exitCode));
    process.exit(failureStatus(exitCode));
  }

  #fail(cause: string, exitCode: number): void {
    if (this.#failed) return;
    this.#failed = true;
    complain(`PE ${this.pe} ${cause}`);
    try {
      this.#client.abort(exitCode, `PE ${this.pe} ${cause}`);
    } catch {
      // The launcher is gone or is ending the job already, and this exit would end it in any case.
    }
  }
}
