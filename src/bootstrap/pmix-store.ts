import { native } from "../native/index.ts";
import { complain } from "./exit.ts";
import type { Store } from "./store.ts";

/** The store of Open MPI's mpirun and `srun --mpi=pmix`. */
export class PmixStore implements Store {
  readonly #client = new native.Pmix();
  readonly pe: number = this.#client.rank;
  readonly size: number = this.#client.size;
  /** Whether the next fence has values to collect. Every PE puts before the same fences. */
  #hasPut = false;

  put(key: string, value: Uint8Array): void {
    this.#client.put(key, value);
    this.#hasPut = true;
  }

  fence(): Promise<unknown> {
    const collect = this.#hasPut;
    this.#hasPut = false;
    return this.#client.fence(collect);
  }

  get(pe: number, key: string): Uint8Array {
    return this.#client.get(pe, key);
  }

  finalize(): void {
    this.#client.finalize();
  }

  abort(cause: string, exitCode: number): void {
    complain(`PE ${this.pe} ${cause}`);
    try {
      this.#client.abort(exitCode, `PE ${this.pe} ${cause}`);
    } catch {
      // The launcher is gone or is ending the job already, and this exit would end it in any case.
    }
  }
}
