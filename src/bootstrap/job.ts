import type { Settings } from "../base/settings.ts";
import { ELASTIC_SETTINGS } from "./elastic/protocol.ts";
import { LocalPes, type Owner } from "./local-pes.ts";
import type { PeProcess, Program } from "./pe-process.ts";
import { peTitle } from "./place.ts";
import { PmiServer } from "./pmi-server.ts";

/** After a failure, PEs that are about to print the same error or a usage line get this long to do so. */
const GRACE_MS = 200;
/** The same, when the job's work was done and only a status is wrong. */
const FINISHED_GRACE_MS = 1000;

const MIXED =
  "a PE has an `elastic` section in its Horovod configuration, but one has called init without it. " +
  "Give every PE the same configuration.";

const loadSupervisor = async () => (await import("./elastic/index.ts")).supervise;

/** A fixed number of PEs on this host, of which the first to fail ends all. */
class Job implements Owner {
  readonly #started: PeProcess[] = [];
  readonly #server: PmiServer;
  /** What PEs said of their exits after a signal, when only the status tells whether one is a failure. */
  readonly #causes = new Map<number, string>();
  /** A PE that exited with status 0, which is a failure only if another waits for it. */
  #gone: number | undefined;
  #outcome: { status: number; message?: string } | undefined;
  #elastic = false;
  /** The job's status, once a supervisor has taken over. */
  #supervised: Promise<number> | undefined;

  constructor(
    private readonly pes: LocalPes,
    private readonly settings: Settings,
  ) {
    this.#server = new PmiServer(settings.pes, {
      abort: (pe, cause, status) => this.#aborted(pe, cause, status),
      joined: () => this.#checkAgreement(),
      barrier: () => this.#checkBarrier(),
    });
  }

  async run(): Promise<number> {
    const { pes: size, tagOutput } = this.settings;
    this.pes.owner = this;
    try {
      for (let pe = 0; pe < size; pe++)
        this.#started.push(this.pes.start(peTitle(pe, size), tagOutput ? `[${pe}] ` : ""));
    } catch (error) {
      this.end(1, `could not start PE ${this.#started.length}: ${(error as Error).message}`);
    }
    // All else waits until every PE is on its way.
    this.pes.signals.listen();
    await Promise.all(this.#started.map((started, pe) => this.#watch(pe, started)));
    if (this.#supervised) return this.#supervised;
    // Last, so that it is not lost among the PEs' own output.
    if (this.#outcome?.message) await this.pes.output.say(this.#outcome.message);
    return this.#outcome?.status ?? this.pes.signals.status;
  }

  end(status: number, message?: string, graceMs = GRACE_MS): number {
    if (!this.#outcome) {
      this.#outcome = { status, message };
      setTimeout(() => this.#started.map((pe) => pe.stop()), graceMs);
    }
    return this.#outcome.status;
  }

  /** Hands the PEs over as they are, as starting them again would repeat what they did before `init`. */
  async wantsSupervisor(): Promise<void> {
    if (this.#elastic) return;
    this.#elastic = true;
    this.#checkAgreement();
    try {
      const supervise = await loadSupervisor();
      if (!this.#outcome) this.#supervised = supervise(this.pes, this.settings, this.#started);
    } catch (error) {
      this.end(1, (error as Error).message);
    }
  }

  async #watch(pe: number, started: PeProcess): Promise<void> {
    this.#server.attach(pe, started.socket("pmi"));
    await started.exited;
    // A turn later, so that its last words on the socket come first.
    await new Promise(setImmediate);
    if (!this.#supervised) this.#exited(pe, started);
    await started.drained;
  }

  #exited(pe: number, started: PeProcess): void {
    const { status, fate } = started;
    const { joined, finalized } = this.#server.peers[pe];
    if (this.pes.signals.excuse(started, status, !finalized)) return;
    const cause = this.#causes.get(pe) ?? fate;
    if (status !== 0) this.end(status, `PE ${pe} ${cause}`, finalized ? FINISHED_GRACE_MS : GRACE_MS);
    else if (joined && !finalized) this.end(1, `PE ${pe} ${fate} before the job had finished`);
    this.#gone ??= pe;
    this.#checkBarrier();
  }

  #checkAgreement(): void {
    if (this.#elastic && this.#server.peers.some(({ joined }) => joined)) this.pes.owner.end(1, MIXED);
  }

  #checkBarrier(): void {
    if (this.#gone === undefined || !this.#server.inBarrier) return;
    this.end(1, `PE ${this.#gone} exited with status 0 while other PEs were waiting for it in init()`);
  }

  #aborted(pe: number, cause: string, status: number): void {
    // A PE may notice a peer's death before its exit is reported here. That exit is the cause.
    const echo = this.#server.peers.some((peer) => peer.closed && peer.joined && !peer.finalized);
    if (this.pes.signals.handled) this.#causes.set(pe, cause);
    else if (!echo) this.end(status, `PE ${pe} ${cause}`);
  }
}

/** Runs `program` as `settings.pes` PEs, and resolves to the job's exit status. This process must then exit. */
export async function launch(program: Program, settings: Settings): Promise<number> {
  const pes = await LocalPes.prepare(program, settings);
  if (ELASTIC_SETTINGS.every((name) => settings[name] === undefined)) return new Job(pes, settings).run();
  return (await loadSupervisor())(pes, settings);
}
