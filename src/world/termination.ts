// Termination detection, by Mattern's four-counter method over a binary tree. A round takes 2(P − 1) messages.
//
// A PE whose event loop is empty has not always finished: a `main()` that nobody awaits may wait on a promise which
// a handler will resolve. So such a PE goes on serving messages, and shuts down only when no message can come.
import { formatPes } from "../base/format.ts";
import { collectiveProgress } from "../collectives/index.ts";
import { defineInternal, MessageLayer } from "../messages/message-layer.ts";
import type { RemoteHandler } from "../messages/remote-handler.ts";
import type { Wait } from "../runtime/stalls.ts";
import { type TeamContext, teamsOf } from "../runtime/team-context.ts";

// The first number of each message. ASK, for a new round, and REPORT go up the tree. POLL and FINISH go down.
const [ASK, POLL, REPORT, FINISH] = [0, 1, 2, 3];
const MAX_PAUSE_MS = 100;
/** When PEs have waited this long in a collective for an idle PE, that PE shuts down, and the mismatch is reported. */
const GRACE_MS = 1000;

/** A subtree's answer to a poll. */
interface Report {
  sent: number;
  arrived: number;
  /** A count that grows with every message and collective, so that equal counts show that nothing happened. */
  events: number;
  /** PEs that may yet send a message of their own accord. */
  running: number;
  /** PEs in a collective that an idle PE has not called. */
  blocked: number;
  /** The PEs whose event loops are empty. */
  idle: number[];
}

export class Termination {
  /** Set once this PE has called `shutdown`. */
  #stopping = false;
  /** `#handled` when the event loop was found empty, or undefined if it has not been since this PE last ran. */
  #idleAt: number | undefined;
  #everIdle = false;
  #knownIdle: readonly number[] = [];
  /** Whether rounds have begun, and so PE 0 must hear when this PE begins to shut down. */
  #polled = false;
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
  readonly #messages: MessageLayer;
  readonly #remote: RemoteHandler;
  readonly #children: readonly number[];
  readonly #finish: () => void;

  /** `finish` runs on an idle PE once nothing can wake it. */
  constructor(world: TeamContext, finish: () => void) {
    this.#world = world;
    this.#messages = MessageLayer.of(world.runtime);
    this.#remote = defineInternal(world, "the end of the program", this.#receive);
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
    if (this.#polled) this.#ask(true);
  }

  /** How many handlers have started here, apart from this protocol's. */
  get #handled(): number {
    return this.#messages.messagesReceived - this.#ownReceived;
  }

  #wake(): void {
    if (this.#idleAt !== undefined) this.#world.runtime.hold(-1);
    this.#idleAt = this.#wait = undefined;
  }

  readonly #receive = (kind: number, ...numbers: number[]): void => {
    this.#ownReceived++;
    // The counts are read later, since the message layer updates them only after a whole run of handlers.
    queueMicrotask(() => this.#world.ended || this.#act(kind, numbers));
  };

  #act(kind: number, numbers: number[]): void {
    if (kind === ASK) this.#ask(numbers[0] === 1);
    else if (kind === POLL) this.#poll(numbers);
    else if (kind === REPORT) this.#add(numbers);
    else this.#end();
  }

  #send(pe: number, numbers: readonly number[]): void {
    if (this.#world.runtime.closing || this.#world.ended) return;
    this.#ownSent++;
    this.#remote.notify(pe, numbers);
  }

  /** Has PE 0 run a round: at once if this PE has just finished, and else in its own time. */
  #ask(urgent: boolean): void {
    const { pe } = this.#world;
    if (pe > 0) return void this.#send((pe - 1) >> 1, [ASK, Number(urgent)]);
    if (urgent) this.#pauseMs = 0;
    if (this.#report) this.#askedAgain = true;
    else if (urgent) this.#poll(this.#knownIdle);
    else this.#pollLater();
  }

  #pollLater(): void {
    if (this.#timer) return;
    this.#pauseMs = Math.min(2 * this.#pauseMs + 1, MAX_PAUSE_MS);
    this.#timer = setTimeout(() => this.#poll(this.#knownIdle), this.#pauseMs).unref();
  }

  #poll(knownIdle: readonly number[]): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#askedAgain = false;
    this.#polled = true;
    this.#knownIdle = knownIdle;
    this.#report = { sent: 0, arrived: 0, events: 0, running: 0, blocked: 0, idle: [] };
    this.#awaited = this.#children.length;
    for (const child of this.#children) this.#send(child, [POLL, ...knownIdle]);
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
    this.#send((pe - 1) >> 1, [REPORT, sent, arrived, events, running, blocked, ...idle]);
  }

  #addOwn(report: Report): void {
    const { runtime, pe } = this.#world;
    const { sender, dispatcher } = this.#messages;
    // If a handler has run since the event loop was empty, this PE counts as running until the loop is empty again.
    if (this.#idleAt !== this.#handled) this.#wake();
    sender.outboxes.endRuns();
    let [sent, done, unfinished, blocked] = [-this.#ownSent, -this.#ownReceived, 0, false];
    for (const team of teamsOf(runtime).values()) {
      sent += team.sent;
      done += team.done;
      unfinished += team.unfinished;
      const { called, over } = collectiveProgress(team);
      report.events += called + over;
      blocked ||= over < called && this.#knownIdle.some((idle) => team.teamPes.has(idle));
    }
    report.sent += sent;
    report.arrived += done + dispatcher.throttle.running.size + dispatcher.deferred.count;
    report.events += done;
    if (this.#idleAt !== undefined) report.idle.push(pe);
    // An unsettled handler may yet wake an idle PE, whatever this PE's own program waits for.
    else if (unfinished > 0) report.running++;
    else if (!this.#stopping) report[blocked ? "blocked" : "running"]++;
  }

  /** Two rounds with equal counts, no running PE and no message in flight show that nothing happened between them. */
  #decide({ sent, arrived, events, running, blocked, idle }: Report): void {
    const now = performance.now();
    this.#knownIdle = idle.sort((a, b) => a - b);
    const quiet = idle.length > 0 && running === 0 && sent === arrived;
    const result = quiet ? [sent, events, blocked, ...idle].join() : "";
    const repeated = result === this.#previous;
    this.#previous = result;
    if (!repeated) this.#unchangedSince = now;
    if (quiet && repeated && (blocked === 0 || now - this.#unchangedSince >= GRACE_MS)) this.#end();
    else if ((quiet && !repeated) || (this.#askedAgain && this.#pauseMs === 0)) this.#poll(idle);
    else if (idle.length > 0 || this.#askedAgain) this.#pollLater();
  }

  #end(): void {
    this.#polled = false;
    for (const child of this.#children) this.#send(child, [FINISH]);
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
