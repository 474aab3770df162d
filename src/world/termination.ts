// Termination detection, by Mattern's four-counter method over a binary tree. A round takes 2(P − 1) messages.
//
// A PE whose event loop is empty has not always finished: a `main()` that nobody awaits may be waiting on a promise which
// a handler will resolve. So such a PE goes on serving messages, and shuts down only when no message can come.
import { formatPes } from "../base/format.ts";
import { collectiveProgress } from "../collectives/index.ts";
import { OWN } from "../messages/channel.ts";
import { Mail } from "../messages/mail.ts";
import type { Route } from "../messages/route.ts";
import type { Wait } from "../runtime/stalls.ts";
import type { TeamContext } from "../runtime/team-context.ts";

// The first number of each message. ASK and REPORT go up the tree, and PROBE and FINISH down.
const [ASK, PROBE, REPORT, FINISH] = [0, 1, 2, 3];
const LONGEST_PAUSE_MS = 100;
/** How long PEs must have waited in a collective for an idle one before that is taken to have ended without them. */
const GRACE_MS = 1000;

/** Sums over a subtree. */
interface Report {
  sent: number;
  arrived: number;
  /** Grows with every message and collective. */
  events: number;
  running: number;
  /** PEs in a collective that an idle PE has not called. */
  blocked: number;
  idle: number[];
}

export class Termination {
  /** Set once this PE has called `shutdown`. */
  #stopping = false;
  /** `#handled` when the event loop was found empty, or undefined if it has not been since this PE last ran. */
  #idleAt: number | undefined;
  #everIdle = false;
  #knownIdle: readonly number[] = [];
  #probed = false;
  #wait: Wait | undefined;
  // This protocol's own messages, which the counts leave out.
  #ownSent = 0;
  #ownReceived = 0;
  /** The round under way, and how many children have yet to report. */
  #report: Report | undefined;
  #awaited = 0;
  // On PE 0 alone: the previous round's result, when it was first seen, and the timer for the next round.
  #previous = "";
  #unchangedSince = 0;
  #pauseMs = 0;
  #askedAgain = false;
  #timer: Timer | undefined;
  readonly #world: TeamContext;
  readonly #mail: Mail;
  readonly #route: Route;
  readonly #children: readonly number[];
  readonly #finish: () => void;

  /** `finish` runs on an idle PE once nothing can wake it. */
  constructor(world: TeamContext, finish: () => void) {
    this.#world = world;
    this.#mail = Mail.of(world.runtime);
    this.#route = this.#mail.forTeam(world).define(`${OWN}the end of the program`, this.#hear as never);
    this.#children = [2 * world.pe + 1, 2 * world.pe + 2].filter((child) => child < world.size);
    this.#finish = finish;
    world.runtime.stalls.addSource(() => (this.#wait ? [this.#wait] : []));
  }

  /** Call when the event loop is empty. It is then kept alive until a handler runs, or `finish` does. */
  idle(): void {
    const { runtime } = this.#world;
    if (this.#idleAt === undefined) runtime.hold(1);
    this.#idleAt = this.#handled;
    this.#wait = this.#waitForOthers();
    this.#ask(!this.#everIdle);
    this.#everIdle = true;
  }

  /** Call when this PE begins to shut down. */
  stop(): void {
    this.#stopping = true;
    this.#wake();
    if (this.#probed) this.#ask(true);
  }

  get #handled(): number {
    return this.#mail.handlers.started - this.#ownReceived;
  }

  #wake(): void {
    if (this.#idleAt !== undefined) this.#world.runtime.hold(-1);
    this.#idleAt = this.#wait = undefined;
  }

  readonly #hear = (kind: number, ...numbers: number[]): void => {
    this.#ownReceived++;
    // The message layer counts a batch of handlers only after they have run.
    queueMicrotask(() => this.#world.ended || this.#act(kind, numbers));
  };

  #act(kind: number, numbers: number[]): void {
    if (kind === ASK) this.#ask(numbers[0] === 1);
    else if (kind === PROBE) this.#probe(numbers);
    else if (kind === REPORT) this.#add(numbers);
    else this.#end();
  }

  #tell(pe: number, numbers: readonly number[]): void {
    if (this.#world.runtime.closing || this.#world.ended) return;
    this.#ownSent++;
    this.#route.notify(pe, numbers);
  }

  /** Has PE 0 run a round: at once if this PE has just finished, and else in its own time. */
  #ask(urgent: boolean): void {
    const { pe } = this.#world;
    if (pe > 0) return void this.#tell((pe - 1) >> 1, [ASK, Number(urgent)]);
    if (urgent) this.#pauseMs = 0;
    if (this.#report) this.#askedAgain = true;
    else if (urgent) this.#probe(this.#knownIdle);
    else this.#probeLater();
  }

  #probeLater(): void {
    if (this.#timer) return;
    this.#pauseMs = Math.min(2 * this.#pauseMs + 1, LONGEST_PAUSE_MS);
    this.#timer = setTimeout(() => this.#probe(this.#knownIdle), this.#pauseMs).unref();
  }

  #probe(knownIdle: readonly number[]): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#askedAgain = false;
    this.#probed = true;
    this.#knownIdle = knownIdle;
    this.#report = { sent: 0, arrived: 0, events: 0, running: 0, blocked: 0, idle: [] };
    this.#awaited = this.#children.length;
    for (const child of this.#children) this.#tell(child, [PROBE, ...knownIdle]);
    if (this.#awaited === 0) this.#complete(this.#report);
  }

  #add([sent, arrived, events, running, blocked, ...idle]: number[]): void {
    const report = this.#report as Report;
    report.sent += sent;
    report.arrived += arrived;
    report.events += events;
    report.running += running;
    report.blocked += blocked;
    report.idle.push(...idle);
    if (--this.#awaited === 0) this.#complete(report);
  }

  #complete(report: Report): void {
    const { pe } = this.#world;
    this.#report = undefined;
    this.#addOwn(report);
    if (pe === 0) return void this.#decide(report);
    const { sent, arrived, events, running, blocked, idle } = report;
    this.#tell((pe - 1) >> 1, [REPORT, sent, arrived, events, running, blocked, ...idle]);
  }

  #addOwn(report: Report): void {
    const { runtime, pe } = this.#world;
    const { handlers, holding, outboxes } = this.#mail;
    // A handler has run since the event loop was empty. If it woke nothing, the loop will be found empty again.
    if (this.#idleAt !== this.#handled) this.#wake();
    outboxes.endRuns();
    let [sent, done, blocked] = [-this.#ownSent, -this.#ownReceived, false];
    for (const team of runtime.teams.values()) {
      sent += team.sent;
      done += team.done;
      const { called, over } = collectiveProgress(team);
      report.events += called + over;
      blocked ||= over < called && this.#knownIdle.some((idle) => team.teamPes.has(idle));
    }
    report.sent += sent;
    report.arrived += done + handlers.running.size + holding.count;
    report.events += done;
    if (this.#idleAt !== undefined) report.idle.push(pe);
    else if (!this.#stopping) report[blocked ? "blocked" : "running"]++;
  }

  /** Two like rounds, in which no PE runs and every message has arrived, show that nothing happened between them. */
  #decide({ sent, arrived, events, running, blocked, idle }: Report): void {
    const now = performance.now();
    this.#knownIdle = idle.sort((a, b) => a - b);
    const quiet = idle.length > 0 && running === 0 && sent === arrived;
    const result = quiet ? [sent, events, blocked, ...idle].join() : "";
    const repeated = result === this.#previous;
    this.#previous = result;
    if (!repeated) this.#unchangedSince = now;
    if (quiet && repeated && (blocked === 0 || now - this.#unchangedSince >= GRACE_MS)) this.#end();
    else if ((quiet && !repeated) || (this.#askedAgain && this.#pauseMs === 0)) this.#probe(idle);
    else if (idle.length > 0 || this.#askedAgain) this.#probeLater();
  }

  #end(): void {
    this.#probed = false;
    for (const child of this.#children) this.#tell(child, [FINISH]);
    if (this.#idleAt !== undefined) this.#finish();
  }

  #waitForOthers(): Wait {
    const { runtime, worldPes } = this.#world;
    const describe = () => {
      const idle = new Set([runtime.pe, ...this.#knownIdle]);
      const pes = worldPes.filter((pe) => !idle.has(pe));
      return { text: `the end of the program waits for ${pes.length > 0 ? formatPes(pes) : "its messages"}`, pes };
    };
    return { describe, fail: (error) => runtime.fatal("the program could not end", error) };
  }
}
