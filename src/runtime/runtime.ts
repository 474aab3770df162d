import { DistributedError } from "../base/errors.ts";
import type { Settings } from "../base/settings.ts";
import { native } from "../native/index.ts";
import { Collector } from "./collector.ts";
import { EagerPath } from "./eager-path.ts";
import { Exchange } from "./exchange.ts";
import { LocalPeers } from "./local-peers.ts";
import { ProgressEngine } from "./progress-engine.ts";
import { Registers } from "./registers.ts";
import { Stalls } from "./stalls.ts";
import { Tasks } from "./tasks.ts";
import type { LastBarrier, TeamContext } from "./team-context.ts";
import type { Tracer } from "./tracer.ts";
import { Watchers } from "./watchers.ts";

export interface RuntimeOptions {
  readonly pe: number;
  readonly settings: Settings;
  /** For each world PE, the lowest PE of its host. */
  readonly leaders: readonly number[];
  readonly oversubscribed: boolean;
  readonly usesFabric: boolean;
  readonly tracer: Tracer | undefined;
  /** Ends every PE. */
  readonly abort: (reason: string, exitCode: number) => never;
}

/** What the teams of one open world share. The native world is open when this is made. */
export class Runtime {
  readonly pe: number;
  readonly size: number;
  readonly settings: Settings;
  readonly leaders: readonly number[];
  /** Whether PEs outnumber the cores that they share. */
  readonly oversubscribed: boolean;
  /** Whether any pair of PEs uses libfabric. */
  readonly usesFabric: boolean;
  readonly tracer: Tracer | undefined;
  readonly abort: (reason: string, exitCode: number) => never;
  readonly exchange = new Exchange();
  readonly registers = new Registers(this.exchange.buffer);
  readonly localPeers = new LocalPeers();
  readonly teams = new Map<number, TeamContext>();
  /** The latest few, as another member may not have passed their last barrier yet. */
  readonly freedTeams: LastBarrier[] = [];
  readonly progress = new ProgressEngine(this);
  readonly collector: Collector;
  readonly eager: EagerPath;
  readonly stalls: Stalls;
  readonly tasks: Tasks;
  readonly watchers: Watchers;
  /** Why the world can no longer be used. */
  ended: DistributedError | undefined;
  /** Set once every PE has called `shutdown`. The runtime then starts no messages of its own accord. */
  closing = false;
  /** How many handlers the program has defined. */
  handlersDefined = 0;
  /** Calls that await a reply. */
  openCalls = 0;
  /** Barriers passed, on all teams together. */
  barriers = 0;
  /** Set by the message layer. Runs as any barrier is passed or given up. */
  onBarrier: (() => void) | undefined;
  #holds = 0;
  readonly #endHooks: ((reason: DistributedError) => void)[] = [];

  constructor(options: RuntimeOptions) {
    this.pe = options.pe;
    this.size = options.leaders.length;
    this.settings = options.settings;
    this.leaders = options.leaders;
    this.oversubscribed = options.oversubscribed;
    this.usesFabric = options.usesFabric;
    this.tracer = options.tracer;
    this.abort = options.abort;
    this.collector = new Collector(options.settings);
    this.eager = new EagerPath(this);
    this.stalls = new Stalls(this);
    this.tasks = new Tasks(this);
    this.watchers = new Watchers(this);
  }

  /** Whether the program has a call pending that only a peer can finish. */
  get waiting(): boolean {
    return this.openCalls > 0 || this.tasks.active > 0 || this.watchers.waiting;
  }

  /** Whether the process must stay alive while the progress engine sleeps. */
  get alive(): boolean {
    return this.waiting || this.#holds > 0;
  }

  /** Adds or removes a reason to stay alive. It does not kick the progress engine, which would spin for nothing. */
  hold(change: 1 | -1): void {
    this.#holds += change;
    this.stalls.keepAlive(this.alive);
  }

  /** Whether a world PE is reached by mapped memory. This one always is. */
  isMapped(pe: number): boolean {
    return pe === this.pe || (this.settings.transport !== "fabric" && this.leaders[pe] === this.leaders[this.pe]);
  }

  assertLive(): void {
    if (this.ended) throw this.ended;
  }

  /** The result of a call that finished at once. It is put off now and then, lest a loop of such calls starve timers. */
  fairly<T>(value: T): T | Promise<T> {
    return performance.now() < this.progress.deadline ? value : this.progress.nextTurn().then(() => value);
  }

  /** `fairly`, as a promise. */
  settled<T>(value: T): Promise<T> {
    return Promise.resolve(this.fairly(value));
  }

  /** `hook` runs once the world has ended, to reject what is pending. The native world is closed by then. */
  onEnd(hook: (reason: DistributedError) => void): void {
    this.#endHooks.push(hook);
  }

  /** Closes the world at once, waiting for no peer. */
  end(reason: DistributedError): void {
    if (this.ended) return;
    this.ended = reason;
    native.worldClose();
    this.localPeers.close();
    this.stalls.close();
    this.tracer?.close();
    for (const team of this.teams.values()) team.end(reason);
    for (const hook of this.#endHooks.splice(0)) hook(reason);
  }

  /** For what the progress engine throws: the loss of a peer in a world that survives it, or else a fault that ends the job. */
  fail(error: unknown): void {
    if (error instanceof DistributedError && error.kind === "network") this.end(error);
    else this.fatal("the runtime failed", error);
  }

  /** Ends the job for an error that has no promise to reject. `what` says where it arose. */
  fatal(what: string, error: unknown): void {
    // Such an error only echoes the end of the world, which the program learns from its own calls.
    if (this.ended) return;
    if (error instanceof DistributedError && error.kind === "network") return void this.end(error);
    console.error(error);
    this.abort(`${what}: ${error instanceof Error ? `${error.name}: ${error.message}` : Bun.inspect(error)}`, 1);
  }
}
