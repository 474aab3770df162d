import { DistributedError } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import type { BarrierHooks, TeamContext } from "../runtime/team-context.ts";
import { Channel, type Handler } from "./channel.ts";
import type { Mail } from "./mail.ts";
import { Route } from "./route.ts";
import { ANY, LONGEST_NAME } from "./wire.ts";

/** The active messages of one team. */
export class TeamMail implements BarrierHooks {
  /** What the names of the runtime's own messages begin with. */
  static readonly OWN = "\0";
  /** Changes whenever a route's next `send` must leave the fast path, to announce itself or to be noted for a flush. */
  stamp = 1;
  readonly #channels = new Map<string, Channel>();
  readonly #routes: Route[] = [];
  /** World PEs that a flush must ask, with the stamp of the latest send to each. */
  readonly #unflushed = new Map<number, number>();
  #waveStamp = 0;
  #lastFlush: Promise<unknown> | undefined;

  constructor(
    readonly mail: Mail,
    readonly team: TeamContext,
  ) {
    mail.teams.set(team.id, this);
    team.barrierHooks = this;
    team.onEnd(() => {
      mail.teams.delete(team.id);
      mail.sentOnFreedTeams += team.sent;
      this.stamp++;
      for (const route of this.#routes) mail.releaseRoute(route.id);
    });
  }

  channel(name: string): Channel {
    const channel = this.#channels.get(name) ?? new Channel(this.team, name);
    this.#channels.set(name, channel);
    return channel;
  }

  define(name: string, handler: Handler): Route {
    if (typeof name !== "string" || name.length > LONGEST_NAME) {
      const text = `a message's name must be a string of at most ${LONGEST_NAME} characters, but is ${show(name)}`;
      throw new DistributedError("configuration", text);
    }
    const channel = this.channel(name);
    if (typeof handler !== "function" || channel.handler) {
      const problem = channel.handler ? "is defined already" : `must be a function, but is ${show(handler)}`;
      throw new DistributedError("configuration", `the handler ${channel.label} ${problem}`);
    }
    channel.handler = handler;
    channel.ready = channel.held.length === 0;
    this.mail.holding.reconsider();
    const route = new Route(this, name, 0);
    this.#routes.push(route);
    return route;
  }

  noteSend(worldPe: number): void {
    this.#unflushed.set(worldPe, this.stamp);
    this.mail.unsettled.add(worldPe);
  }

  /** Settles when the handlers of the messages sent so far have started; undefined if they have. */
  flush(): Promise<unknown> | undefined {
    const { mail, team } = this;
    const targets = new Set(this.#unflushed.keys());
    if (team.unfinished > 0) {
      for (const { caller, worldPe } of mail.calls.pending()) if (caller.team === team) targets.add(worldPe);
    }
    mail.outboxes.resetHighWater();
    if (targets.size === 0) return this.#lastFlush;
    this.#unflushed.clear();
    this.stamp++;
    // An earlier flush that is still waiting has taken its targets off the list.
    const flush = Promise.all([
      this.#lastFlush,
      mail.mark(targets, false, team.id, ANY, `flush on team "${team.name}"`),
    ]);
    const forget = () => {
      if (this.#lastFlush === flush) this.#lastFlush = undefined;
    };
    flush.then(forget, forget);
    this.#lastFlush = flush;
    return flush;
  }

  entered(): void {
    this.mail.holding.reconsider();
  }

  waveBegins(): void {
    this.#waveStamp = ++this.stamp;
  }

  passed(): void {
    this.stamp++;
    this.mail.holding.reconsider();
    if (this.#unflushed.size === 0) return;
    // A later flush must not wait for a busy PE on account of messages that this barrier saw finish.
    for (const [worldPe, stamp] of this.#unflushed) if (stamp < this.#waveStamp) this.#unflushed.delete(worldPe);
    this.mail.outboxes.resetHighWater();
  }

  describeUnfinished(): string {
    const { mail, team } = this;
    const running = [...mail.handlers.running].filter(({ from }) => from.channel.team === team);
    const names = [...new Set(running.map(({ from }) => JSON.stringify(from.channel.name)))];
    const calls = [...mail.calls.pending()].filter(({ caller }) => caller.team === team);
    const parts = [
      names.length > 0 && `this PE's handlers ${names.join(", ")} to settle (a handler must not await a collective)`,
      calls.length > 0 && `replies from ${formatPes([...new Set(calls.map(({ worldPe }) => worldPe))])}`,
    ];
    return parts.filter(Boolean).join(", and for ");
  }
}
