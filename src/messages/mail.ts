import { DistributedError } from "../base/errors.ts";
import { encode, type RunReader } from "../codec/index.ts";
import { enterCallback } from "../runtime/callback.ts";
import { INBOX_AT } from "../runtime/exchange.ts";
import { type Receiver, SLICE_MS } from "../runtime/progress-engine.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { BarrierOrder } from "./barrier-order.ts";
import { Calls } from "./calls.ts";
import { Arrivals, type Channel, type Marker, OWN, type Ticket } from "./channel.ts";
import { Handlers } from "./handlers.ts";
import { Holding } from "./holding.ts";
import { corrupt, Inbox, type Sink } from "./inbox.ts";
import { Outboxes } from "./outboxes.ts";
import { Scope } from "./scope.ts";
import { TeamMail } from "./team-mail.ts";
import { Throttle, type ThrottleHost } from "./throttle.ts";
import { ANY, type Announcement, MOST_ROUTES, NO_CALL, PROBE } from "./wire.ts";

/** Messages between clock reads. It starts low, as one handler may take long. */
const FIRST_STRIDE = 4;
const LONGEST_STRIDE = 256;

/** The active messages of one world. */
export class Mail implements Receiver, Sink, ThrottleHost {
  readonly runtime: Runtime;
  readonly outboxes: Outboxes;
  readonly calls: Calls;
  readonly handlers: Handlers;
  readonly holding: Holding;
  readonly barrierOrder: BarrierOrder;
  readonly teams = new Map<number, TeamMail>();
  readonly unsettled = new Scope(this, { label: "waitAll", until: "settled" });
  /** Only `restamp` changes it. */
  stamp = 1;
  sentOnFreedTeams = 0;
  readonly #inbox: Inbox;
  /** By source, then by the source's number for the route. Null leads to a team that has been freed. */
  readonly #arrivals: (Arrivals | null)[][];
  readonly #freeRoutes: number[] = [];
  #routes = 0;

  constructor(runtime: Runtime) {
    this.runtime = runtime;
    this.outboxes = new Outboxes(runtime);
    this.calls = new Calls(runtime);
    this.handlers = new Handlers(runtime, this.outboxes, new Throttle(runtime, this));
    this.holding = new Holding(runtime, this.handlers);
    this.barrierOrder = new BarrierOrder(runtime);
    this.#inbox = new Inbox(runtime.exchange.buffer, INBOX_AT, this);
    this.#arrivals = Array.from({ length: runtime.size }, () => []);
    runtime.progress.receiver = this;
    runtime.onBarrier = () => {
      this.restamp();
      this.holding.reconsider();
    };
  }

  static of(runtime: Runtime): Mail {
    return runtime.progress.receiver as Mail;
  }

  /** Makes each route's next `send` leave the fast path, to announce itself or to be noted for a wait. */
  restamp(): number {
    this.outboxes.endRuns();
    return ++this.stamp;
  }

  get messagesSent(): number {
    this.outboxes.endRuns();
    return this.teams.values().reduce((sum, { team }) => sum + team.sent, this.sentOnFreedTeams);
  }

  forTeam(team: TeamContext): TeamMail {
    team.assertLive();
    return this.teams.get(team.id) ?? new TeamMail(this, team);
  }

  claimRoute(): number {
    if (this.#freeRoutes.length === 0 && this.#routes === MOST_ROUTES) {
      throw new DistributedError(
        "runtime",
        `a PE can use at most ${MOST_ROUTES} message names and task groups at once`,
      );
    }
    return this.#freeRoutes.pop() ?? this.#routes++;
  }

  releaseRoute(route: number): void {
    this.#freeRoutes.push(route);
  }

  /** Resolves when every message that this PE has sent so far has settled. */
  async waitAll(): Promise<void> {
    this.runtime.assertLive();
    for (const teamMail of this.teams.values()) teamMail.noteCalls(this.unsettled);
    this.relieve();
    await (this.unsettled.wait() ?? this.runtime.fairly(undefined));
  }

  /**
   * Call as the program begins any wait for its messages, after which `send` should accept more. The teams share that
   * allowance, so sends which the wait does not cover are flushed too, without the program waiting for those.
   */
  relieve(): void {
    const { outboxes } = this;
    const teams = [...this.teams.values()];
    if (!outboxes.wantsFlush && teams.some((teamMail) => teamMail.unflushed)) return;
    outboxes.flushing(teams.flatMap((teamMail) => teamMail.flushSends() ?? []));
  }

  get busy(): boolean {
    return this.#inbox.busy || this.holding.due;
  }

  receive(bytes: number): void {
    this.#inbox.fill(bytes);
    this.resume();
  }

  resume(): void {
    const { tracer } = this.runtime;
    const startedBefore = this.handlers.started;
    let began = tracer && performance.now();
    this.handlers.begin();
    for (let stride = FIRST_STRIDE; ; stride = Math.min(2 * stride, LONGEST_STRIDE)) {
      if (this.#inbox.busy) this.#inbox.read(stride);
      else this.holding.release(stride);
      if (!this.busy || this.runtime.ended) break;
      const now = performance.now();
      began ??= now;
      if (now - began > SLICE_MS) break;
    }
    enterCallback(undefined);
    tracer?.span("messages", "handlers", began as number, { started: this.handlers.started - startedBefore });
  }

  numbersCall(source: number, route: number, call: number, words: Float64Array, start: number, count: number): void {
    const from = this.#arrivals[source][route];
    if (!from) this.#stray(source, from);
    else if (mayStart(from)) this.handlers.startCall(from, call, words, start, count);
    else this.holding.hold(from, call, words.subarray(start, start + count));
  }

  numbersRun(source: number, route: number, words: Float64Array, start: number, count: number, repeats: number): void {
    const from = this.#arrivals[source][route];
    if (!from) return void this.#stray(source, from);
    const started = this.#maySend(from) ? this.handlers.startSends(from, words, start, count, repeats) : 0;
    for (let index = started; index < repeats; index++) {
      this.holding.hold(from, NO_CALL, words.subarray(start + index * count, start + (index + 1) * count));
    }
  }

  objectsRun(source: number, route: number, run: RunReader, most: number): number {
    const from = this.#arrivals[source][route];
    if (from && this.#maySend(from)) return this.handlers.startObjects(from, run, most);
    // Held messages are kept as bytes, whose size is known.
    const bytes = encode(run.next(), []);
    this.value(source, route, NO_CALL, bytes, 0, bytes.length);
    return 1;
  }

  value(source: number, route: number, call: number, bytes: Uint8Array, start: number, end: number): void {
    const from = this.#arrivals[source][route];
    if (!from) this.#stray(source, from);
    else if (call === NO_CALL ? this.#maySend(from) : mayStart(from))
      this.handlers.start(from, call, bytes, start, end);
    else this.holding.hold(from, call, bytes.subarray(start, end));
  }

  route(source: number, route: number, announcement: Announcement): void {
    const { name, group } = announcement;
    const team = this.runtime.teams.get(announcement.team);
    if (!team && !name.startsWith(OWN)) {
      const text = `PE ${source} sent the message ${JSON.stringify(name)} on a team while that was being freed`;
      throw new DistributedError("parallelism", text, { pes: [source] });
    }
    const channel = team && this.forTeam(team).channel(name);
    this.#arrivals[source][route] = channel
      ? new Arrivals(channel, source, group, this.barrierOrder.aheadOn(source))
      : null;
  }

  passed(source: number, team: number, epoch: number): void {
    this.barrierOrder.hear(source, team, epoch);
  }

  replyNumber(source: number, call: number, value: number | undefined): void {
    this.calls.replyNumber(source, call, value);
  }

  replyValue(source: number, call: number, failed: boolean, bytes: Uint8Array, start: number, end: number): void {
    this.calls.replyValue(source, call, failed, bytes, start, end);
  }

  marker(source: number, call: number, settled: boolean, team: number, group: number): void {
    const marker: Marker = { source, call, left: 1 };
    if (settled) this.#awaitSettling(marker, group);
    else this.holding.delay(marker, team);
    this.handlers.pass(marker);
  }

  probe(origin: number, round: number): void {
    this.handlers.throttle.probed(origin, round);
  }

  sendProbe(worldPe: number, origin: number, round: number): void {
    this.outboxes.to(worldPe).putNumbers(PROBE, NO_CALL, [origin, round]);
  }

  awaitedByHandlers(): Iterable<number> {
    const counts = this.calls.awaitedByHandlers;
    return counts.keys().filter((worldPe) => counts[worldPe] > 0);
  }

  handlersAreFlushing(): boolean {
    return this.calls.handlersFlushes > 0;
  }

  oldestSend(channel: Channel): Ticket | undefined {
    return this.handlers.running.values().find(({ from, call }) => from.channel === channel && call === NO_CALL);
  }

  admit(channel?: Channel): void {
    if (channel) this.holding.hurry(channel);
    else this.holding.reconsider();
  }

  #awaitSettling(marker: Marker, group: number): void {
    const running = group === ANY ? this.handlers.running : this.handlers.runningIn(marker.source, group);
    for (const tickets of [this.holding.tickets(), running]) {
      for (const ticket of tickets) {
        const { from } = ticket;
        if (from.source !== marker.source || (group !== ANY && from.group !== group)) continue;
        ticket.markers ??= [];
        ticket.markers.push(marker);
        marker.left++;
      }
    }
  }

  #maySend(from: Arrivals): boolean {
    return mayStart(from) && this.handlers.throttle.admits(from.channel);
  }

  /** The runtime's own notices about a team's objects mean nothing once the team is freed. */
  #stray(source: number, from: null | undefined): void {
    if (from === undefined) throw corrupt(source, "a message has no route");
  }
}

function mayStart(from: Arrivals): boolean {
  return from.channel.ready && from.isPastBarriers();
}
