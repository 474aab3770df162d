import { complain } from "./exit.ts";
import { LaunchedBootstrap } from "./launched-bootstrap.ts";
import { outwaitPeersAtExit } from "./parent.ts";
import type { Place } from "./place.ts";
import { PmiClient } from "./pmi-client.ts";
import { decodeValue, encodeValue } from "./pmi-wire.ts";

/** In a job larger than this, one PE in each group of this many fetches the group's cards for everybody. */
const GROUP = 16;
/** The bytes of a cause that fit in a line once encoded. */
const CAUSE_MAX = 700;

interface PmiPlace extends Place {
  readonly fd: number;
  /** Phyllo's own launcher prints the first cause and drops its echoes. Under the others, each PE prints its own. */
  readonly ownLauncher: boolean;
}

const range = (begin: number, end: number): number[] => Array.from({ length: end - begin }, (_, i) => begin + i);

/** For Phyllo's own launcher, MPICH's mpiexec and `srun --mpi=pmi2`. */
export class PmiBootstrap extends LaunchedBootstrap {
  readonly pe: number;
  readonly size: number;
  #rounds = 0;

  private constructor(
    private readonly client: PmiClient,
    private readonly place: PmiPlace,
  ) {
    super();
    this.pe = place.pe;
    this.size = place.size;
    this.reportExit();
    if (place.ownLauncher) outwaitPeersAtExit(() => !this.finished);
  }

  static async connect(place: PmiPlace): Promise<PmiBootstrap> {
    const client = await PmiClient.connect(place.fd, place.ownLauncher, () => {
      complain(`PE ${place.pe} lost its launcher`);
      process.exit(1);
    });
    return new PmiBootstrap(client, place);
  }

  protected async exchange(card: Uint8Array): Promise<Uint8Array[]> {
    const key = `phyllo-${this.#rounds++}`;
    await Promise.all([this.client.put(`${key}-pe${this.pe}`, encodeValue(card)), this.meet()]);
    const cards = await (this.size > GROUP ? this.#fetchByGroups(key) : this.#fetch(key, 0));
    return cards.map((value) => new Uint8Array(decodeValue(value)));
  }

  #fetch(key: string, first: number): Promise<string[]> {
    const pes = range(first, Math.min(first + GROUP, this.size));
    return Promise.all(pes.map((pe) => this.client.get(`${key}-pe${pe}`)));
  }

  /** Cards are much alike, so a group's compress to a piece or two, and N PEs make far fewer than N² requests. */
  async #fetchByGroups(key: string): Promise<string[]> {
    if (this.pe % GROUP === 0) {
      const packed = Bun.deflateSync((await this.#fetch(key, this.pe)).join(","));
      await this.client.put(`${key}-group${this.pe / GROUP}`, encodeValue(packed));
    }
    await this.meet();
    const groups = range(0, Math.ceil(this.size / GROUP)).map((group) => this.client.get(`${key}-group${group}`));
    return (await Promise.all(groups)).flatMap((packed) =>
      new TextDecoder().decode(Bun.inflateSync(new Uint8Array(decodeValue(packed)))).split(","),
    );
  }

  protected meet(): Promise<void> {
    return this.client.barrier();
  }

  protected override async absentees(): Promise<number[] | undefined> {
    return this.place.ownLauncher ? this.client.absentees() : undefined;
  }

  protected finalize(): void {
    this.client.finalize();
    // MPICH's server fails the job if it cannot deliver its reply.
    if (!this.place.ownLauncher) this.client.skipReply();
  }

  protected report(cause: string, exitcode: number): void {
    const bytes = Buffer.from(cause);
    const { ownLauncher } = this.place;
    if (!ownLauncher || bytes.length > CAUSE_MAX) complain(`PE ${this.pe} ${cause}`);
    // On an abort, MPICH drops the output that it has not yet read.
    if (!ownLauncher) this.client.catchUp();
    this.client.abort(ownLauncher ? { exitcode, message: encodeValue(bytes.subarray(0, CAUSE_MAX)) } : { exitcode });
  }
}
