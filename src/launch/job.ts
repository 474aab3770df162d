import type { Settings } from "../base/settings.ts";
import { ELASTIC_SETTINGS, RESTART_AS_ELASTIC } from "./elastic/protocol.ts";
import { Output } from "./output.ts";
import { PeProcess, type Program } from "./pe-process.ts";
import { peTitle } from "./place.ts";
import { PmiServer } from "./pmi-server.ts";
import { forwardSignals } from "./signals.ts";

/** After a failure, PEs that are about to print the same error or a usage line get this long to do so. */
const GRACE_MS = 200;
/** The same, when the job's work was done and only a status is wrong. */
const FINISHED_GRACE_MS = 1000;

/** A fixed number of PEs on this host, of which the first to fail ends all. */
class Job {
  /** A PE has found that the program's configuration asks for elastic training. */
  wantsElastic = false;
  readonly #pes: PeProcess[] = [];
  readonly #output = new Output((status, message) => this.#end(status, message, 0));
  readonly #server: PmiServer;
  /** A PE that exited with status 0, which is a failure only if another waits for it. */
  #gone: number | undefined;
  #outcome: { status: number; message?: string } | undefined;

  constructor(private readonly settings: Settings) {
    this.#server = new PmiServer(settings.pes, {
      abort: (pe, cause, status) => this.#aborted(pe, cause, status),
      barrier: () => this.#checkBarrier(),
    });
  }

  async run(program: Program): Promise<number> {
    try {
      for (let pe = 0; pe < this.settings.pes; pe++) this.#pes.push(this.#start(program, pe));
    } catch (error) {
      this.#end(1, `could not start PE ${this.#pes.length}: ${(error as Error).message}`, 0);
    }
    // All else waits until every PE is on its way.
    forwardSignals(
      () => this.#pes,
      (status) => this.#interrupted(status),
    );
    await Promise.all(this.#pes.map((started, pe) => this.#watch(pe, started)));
    // Last, so that it is not lost among the PEs' own output.
    if (this.#outcome?.message) await this.#output.say(this.#outcome.message);
    return this.#outcome?.status ?? 0;
  }

  #start(program: Program, pe: number): PeProcess {
    const { pes, tagOutput } = this.settings;
    const tag = tagOutput ? `[${pe}] ` : "";
    return new PeProcess(program, this.#output, { title: peTitle(pe, pes), tag, stdin: pe === 0 });
  }

  async #watch(pe: number, started: PeProcess): Promise<void> {
    this.#server.attach(pe, started.socket);
    await started.exited;
    // A turn later, so that its last words on the socket come first.
    await new Promise(setImmediate);
    const { status, fate } = started;
    const { joined, finalized } = this.#server.peers[pe];
    if (status !== 0) this.#end(status, `PE ${pe} ${fate}`, finalized ? FINISHED_GRACE_MS : GRACE_MS);
    else if (joined && !finalized) this.#end(1, `PE ${pe} ${fate} before the job had finished`, GRACE_MS);
    this.#gone ??= pe;
    this.#checkBarrier();
    await started.drained;
  }

  #checkBarrier(): void {
    if (this.#gone === undefined || !this.#server.inBarrier) return;
    this.#end(1, `PE ${this.#gone} exited with status 0 while other PEs were waiting for it in init()`, GRACE_MS);
  }

  #aborted(pe: number, cause: string, status: number): void {
    if (!this.#outcome && cause.endsWith(RESTART_AS_ELASTIC)) {
      this.wantsElastic = true;
      this.#end(status, undefined, 0);
    }
    // A PE may notice a peer's death before its exit is reported here. That exit is the cause.
    const echo = this.#server.peers.some((peer) => peer.closed && peer.joined && !peer.finalized);
    if (!echo) this.#end(status, `PE ${pe} ${cause}`, GRACE_MS);
  }

  #interrupted(status: number): number {
    this.#outcome ??= { status };
    return this.#outcome.status;
  }

  #end(status: number, message: string | undefined, graceMs: number): void {
    if (this.#outcome) return;
    this.#outcome = { status, message };
    setTimeout(() => this.#pes.map((pe) => pe.stop()), graceMs);
  }
}

/** Runs `program` as `settings.pes` PEs, and resolves to the job's exit status. This process must then exit. */
export async function launch(program: Program, settings: Settings, { elastic = false } = {}): Promise<number> {
  if (!elastic && ELASTIC_SETTINGS.every((name) => settings[name] === undefined)) {
    const job = new Job(settings);
    const status = await job.run(program);
    if (!job.wantsElastic) return status;
  }
  return (await import("./elastic/index.ts")).supervise(program, settings);
}
