import type { Settings } from "../base/settings.ts";
import { native } from "../native/index.ts";
import { Collector } from "./collector.ts";
import { EagerPath } from "./eager-path.ts";
import { Exchange } from "./exchange.ts";
import { Lifetime } from "./lifetime.ts";
import { LocalPeers } from "./local-peers.ts";
import { ProgressEngine } from "./progress-engine.ts";
import { Registers } from "./registers.ts";
import { Scheduler } from "./scheduler.ts";
import { StallTimer } from "./stalls.ts";
import { Tasks } from "./tasks.ts";
import type { Tracer } from "./tracer.ts";
import { WaitPolicy } from "./wait-policy.ts";
import { Watchers } from "./watchers.ts";

export interface RuntimeOptions {
  readonly pe: number;
  readonly settings: Settings;
  /** For each world PE, the lowest PE of its host. */
  readonly leaders: readonly number[];
  /** Whether PEs outnumber the cores that they share. */
  readonly oversubscribed: boolean;
  /** Whether any pair of PEs uses libfabric. */
  readonly usesFabric: boolean;
  readonly tracer: Tracer | undefined;
  readonly abort: Lifetime["abort"];
}

/** All that is kept of a freed team, so that its handlers and what they hold can be collected. */
export interface LastBarrier {
  readonly id: number;
  readonly epoch: number;
  readonly passedAt: number;
  readonly teamPes: ReadonlyMap<number, number>;
}

/** Builds and owns what the teams of one open world share. The native world is open before this is made. */
export class Runtime extends Lifetime {
  readonly pe: number;
  readonly size: number;
  readonly settings: Settings;
  readonly leaders: readonly number[];
  readonly usesFabric: boolean;
  readonly tracer: Tracer | undefined;
  readonly exchange = new Exchange();
  readonly registers = new Registers(this.exchange.buffer);
  readonly localPeers = new LocalPeers();
  readonly progress: Scheduler;
  /** The latest few freed teams, as another member may not have passed their last barrier yet. */
  readonly freedTeams: LastBarrier[] = [];
  readonly waitPolicy: WaitPolicy;
  readonly collector: Collector;
  readonly eager: EagerPath;
  readonly stalls: StallTimer;
  readonly tasks: Tasks;
  readonly watchers: Watchers;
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

  constructor({ pe, settings, leaders, oversubscribed, usesFabric, tracer, abort }: RuntimeOptions) {
    super(abort);
    this.pe = pe;
    this.size = leaders.length;
    this.settings = settings;
    this.leaders = leaders;
    this.usesFabric = usesFabric;
    this.tracer = tracer;
    this.progress = new Scheduler(this, tracer);
    const { exchange, localPeers, progress } = this;
    this.waitPolicy = new WaitPolicy(oversubscribed);
    this.collector = new Collector(settings);
    this.stalls = new StallTimer(pe, settings, progress);
    this.tasks = new Tasks(this, progress, this.stalls, exchange, tracer);
    this.watchers = new Watchers(this, progress, this.stalls);
    // The fabric makes no progress while JavaScript spins, and a trace must see each wait.
    const eagerPeers = usesFabric || tracer ? undefined : localPeers;
    this.eager = new EagerPath(this, this.waitPolicy, exchange, eagerPeers, pe, this.size);
    const { waitPolicy, eager, tasks, watchers } = this;
    const parts = { lifetime: this, scheduler: progress, waitPolicy, exchange, eager, tasks, watchers, tracer };
    progress.engine = new ProgressEngine({ ...parts, isWaiting: () => this.#waiting, onSleep: () => this.hold(0) });
  }

  /** Whether the program has a call pending that only a peer can finish. */
  get #waiting(): boolean {
    return this.openCalls > 0 || this.tasks.active > 0 || this.watchers.waiting;
  }

  /** Changes the count of reasons, beside pending calls, for the process to stay alive while it sleeps. */
  hold(change: 1 | 0 | -1): void {
    this.#holds += change;
    this.stalls.keepAlive(this.#waiting || this.#holds > 0);
  }

  /** Whether a world PE is reached by mapped memory. This one always is. */
  isMapped(pe: number): boolean {
    return pe === this.pe || (this.settings.transport !== "fabric" && this.leaders[pe] === this.leaders[this.pe]);
  }

  yieldIfDue<T>(value: T): T | Promise<T> {
    return this.progress.yieldIfDue(value);
  }

  /** `yieldIfDue`, as a promise. */
  settled<T>(value: T): Promise<T> {
    return Promise.resolve(this.progress.yieldIfDue(value));
  }

  protected close(): void {
    native.worldClose();
    this.localPeers.close();
    this.stalls.close();
    this.tracer?.close();
  }
}
