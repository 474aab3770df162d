import { type ActiveMessage, type Arguments, routeOf } from "./active-message.ts";
import { Route } from "./route.ts";
import { ANY } from "./wire.ts";

let groups = 0;

/** Messages that can be awaited to completion apart from the program's others. Nothing here is collective. */
export class TaskGroup implements AsyncDisposable {
  readonly #id = ++groups;
  #routes = new Map<object, Route>();
  /** World PEs. */
  #targets = new Set<number>();
  #lastWait: Promise<unknown> | undefined;

  /** `message.send`, within this group. */
  send<A extends unknown[]>(message: ActiveMessage<A, unknown>, pe: number, ...args: Arguments<A>): boolean {
    return this.#route(message, pe).send(pe, args);
  }

  /** `message.sendAll`, within this group. */
  sendAll<A extends unknown[]>(message: ActiveMessage<A, unknown>, ...args: Arguments<A>): boolean {
    return this.#route(message).sendAll(args);
  }

  /** `message.call`, within this group. */
  async call<A extends unknown[], R>(message: ActiveMessage<A, R>, pe: number, ...args: Arguments<A>): Promise<R> {
    return this.#route(message, pe).call(pe, args) as Promise<R>;
  }

  /** `message.callAll`, within this group. */
  async callAll<A extends unknown[], R>(message: ActiveMessage<A, R>, ...args: Arguments<A>): Promise<R[]> {
    return this.#route(message).callAll(args) as Promise<R[]>;
  }

  /**
   * Resolves when the handlers of the group's messages so far have settled. Messages that those handlers sent are not
   * the group's. The group may be used again.
   */
  async wait(): Promise<void> {
    const [routes, targets] = [[...this.#routes.values()], this.#targets];
    if (routes.length > 0) {
      const { mail } = routes[0].teamMail;
      [this.#routes, this.#targets] = [new Map(), new Set()];
      for (const route of routes) mail.releaseRoute(route.id);
      mail.runtime.assertLive();
      mail.outboxes.resetHighWater();
      this.#lastWait = Promise.all([this.#lastWait, mail.mark(targets, true, ANY, this.#id, "a task group")]).then(
        () => {},
      );
    }
    await this.#lastWait;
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
    const { team } = route;
    if (pe.length === 1) this.#targets.add(team.worldPes[team.checkPe(pe[0])]);
    else for (const worldPe of team.worldPes) this.#targets.add(worldPe);
    return route;
  }
}
