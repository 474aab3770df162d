import { type ActiveMessage, routeOf } from "./active-message.ts";
import type { Mail } from "./mail.ts";
import { Route } from "./route.ts";
import { Scope } from "./scope.ts";

let groups = 0;

/** Messages that can be awaited to completion apart from the program's others. Nothing here is collective. */
export class TaskGroup implements AsyncDisposable {
  readonly #id = ++groups;
  readonly #routes = new Map<object, Route>();
  /** Of the world that the group was last used in. */
  #sent: { readonly mail: Mail; readonly scope: Scope } | undefined;

  /** `message.send`, within this group. */
  send<A extends unknown[]>(message: ActiveMessage<A, unknown>, pe: number, ...args: NoInfer<A>): boolean {
    return this.#route(message, pe).send(pe, args);
  }

  /** `message.sendAll`, within this group. */
  sendAll<A extends unknown[]>(message: ActiveMessage<A, unknown>, ...args: NoInfer<A>): boolean {
    return this.#route(message).sendAll(args);
  }

  /** `message.call`, within this group. */
  async call<A extends unknown[], R>(message: ActiveMessage<A, R>, pe: number, ...args: NoInfer<A>): Promise<R> {
    return this.#route(message, pe).call(pe, args) as Promise<R>;
  }

  /** `message.callAll`, within this group. */
  async callAll<A extends unknown[], R>(message: ActiveMessage<A, R>, ...args: NoInfer<A>): Promise<R[]> {
    return this.#route(message).callAll(args) as Promise<R[]>;
  }

  /**
   * Resolves when the handlers of the group's messages so far have settled. Messages that those handlers sent are not
   * the group's. The group may be used again.
   */
  async wait(): Promise<void> {
    // An unused group knows no world, but a loop that awaits it must still let handlers run.
    if (!this.#sent) return new Promise(setImmediate);
    const { mail, scope } = this.#sent;
    const used = this.#routes.size > 0;
    for (const route of this.#routes.values()) route.release();
    this.#routes.clear();
    // A group that was waited for may be disposed of after its world has ended.
    if (used) mail.runtime.assertLive();
    if (mail.runtime.ended) return;
    mail.relieve();
    await (scope.wait() ?? mail.runtime.fairly(undefined));
  }

  /** `await using` waits for the group at the end of its scope. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.wait();
  }

  /** Without `pe`, for all of the team. */
  #route(message: object, ...pe: [] | [number]): Route {
    let route = this.#routes.get(message);
    if (!route) {
      const { teamMail, name } = routeOf(message);
      route = new Route(teamMail, name, this.#id);
      this.#routes.set(message, route);
    }
    const { team, mail } = route.teamMail;
    team.assertLive();
    if (this.#sent?.mail !== mail) {
      this.#sent = { mail, scope: new Scope(mail, { label: "a task group", until: "settled", group: this.#id }) };
    }
    const { scope } = this.#sent;
    if (pe.length === 1) scope.note(team.worldPes[team.checkPe(pe[0])]);
    else for (const worldPe of team.worldPes) scope.note(worldPe);
    return route;
  }
}
