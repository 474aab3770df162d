import { DistributedError } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import type { BarrierHooks, TeamContext } from "../runtime/team-context.ts";
import { Channel, type Handler, OWN } from "./channel.ts";
import type { Mail } from "./mail.ts";
import { Route } from "./route.ts";
import { Scope } from "./scope.ts";
import { LONGEST_NAME, NO_GROUP } from "./wire.ts";

/** The active messages of one team. */
export class TeamMail implements BarrierHooks {
  /** By world PE: the calls that await its reply. */
  readonly callsTo: Uint32Array;
  readonly #channels = new Map<string, Channel>();
  readonly #routes: Route[] = [];
  readonly #unflushed: Scope;
  #waveStamp = 0;

  constructor(
    readonly mail: Mail,
    readonly team: TeamContext,
  ) {
    this.callsTo = new Uint32Array(mail.runtime.size);
    this.#unflushed = new Scope(mail, { label: `flush on team "${team.name}"`, until: "started", team: team.id });
    mail.teams.set(team.id, this);
    team.barrierHooks = this;
    team.onEnd(() => {
      mail.teams.delete(team.id);
      mail.restamp();
      mail.sentOnFreedTeams += team.sent;
      for (const route of this.#routes) route.release();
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
      throw new DistributedError("configuration", `${channel.label} ${problem}`);
    }
    channel.handler = handler;
    channel.ready = !this.mail.holding.holds(channel);
    this.mail.holding.reconsider();
    const route = new Route(this, name, NO_GROUP);
    this.#routes.push(route);
    return route;
  }

  noteSend(worldPe: number): void {
    this.#unflushed.note(worldPe);
    this.mail.unsettled.note(worldPe);
  }

  /** Settles when the handlers of the messages sent so far have started; undefined if they have. */
  flush(): Promise<void> | undefined {
    this.noteCalls(this.#unflushed);
    const flushed = this.#unflushed.wait();
    this.mail.relieve();
    return flushed;
  }

  /** As `flush`, for the sends alone. */
  flushSends(): Promise<void> | undefined {
    return this.#unflushed.wait();
  }

  /** Whether there are sends that no flush has followed. */
  get unflushed(): boolean {
    return this.#unflushed.hasTargets;
  }

  /** Unlike sends, calls are noted only when a wait begins, and only those that have no reply. */
  noteCalls(scope: Scope): void {
    if (this.team.unfinished === 0) return;
    for (const worldPe of this.team.worldPes) if (this.callsTo[worldPe] > 0) scope.note(worldPe);
  }

  entered(): void {
    this.mail.holding.reconsider();
  }

  waveBegins(): void {
    this.#waveStamp = this.mail.restamp();
  }

  passed(): void {
    // A later flush must not wait for a busy PE on account of messages that this barrier saw finish.
    if (this.#unflushed.forgetBefore(this.#waveStamp)) this.mail.relieve();
  }

  describeUnfinished(): string {
    const { mail, team } = this;
    const running = [...mail.handlers.running].filter(({ from }) => from.channel.team === team);
    const all = [...new Set(running.map(({ from }) => from.channel))];
    const names = all.filter(({ name }) => !name.startsWith(OWN)).map(({ name }) => JSON.stringify(name));
    const called = team.worldPes.filter((worldPe) => this.callsTo[worldPe] > 0);
    const parts = [
      names.length > 0 && `this PE's handlers ${names.join(", ")} to settle`,
      ...all.filter(({ name }) => name.startsWith(OWN)).map(({ title }) => title),
      called.length > 0 && `replies from ${formatPes(called)}`,
    ];
    return parts.filter(Boolean).join(", and for ") || "a Darc's onDrop to settle";
  }
}
