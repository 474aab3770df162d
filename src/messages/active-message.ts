import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { contextOf } from "../runtime/team-context.ts";
import type { TeamLike } from "../runtime/team-like.ts";
import type { Handler } from "./channel.ts";
import { Mail } from "./mail.ts";
import type { Route } from "./route.ts";

type Whole = Disposable | TeamLike | Date | Error | ArrayBuffer | ArrayBufferView;

/** `T` as a message can carry it: functions and symbols, at any depth, become `never`. */
export type Sendable<T> = T extends CallableFunction | symbol
  ? never
  : T extends Whole
    ? T
    : T extends ReadonlyMap<infer K, infer V>
      ? T & ReadonlyMap<Sendable<K>, Sendable<V>>
      : T extends ReadonlySet<infer V>
        ? T & ReadonlySet<Sendable<V>>
        : T extends object
          ? { [K in keyof T]: Sendable<T[K]> }
          : T;

/** A handler's arguments as a message can carry them. */
type Arguments<A extends unknown[]> = { [K in keyof A]: Sendable<A[K]> };

/** Runs a named handler on other PEs. None of its methods is collective, and all have copied their arguments on return. */
export interface ActiveMessage<A extends unknown[], R> {
  /** Resolves to the handler's result. Its exception rejects this, with the world PE as the error's `pe`. */
  call(pe: number, ...args: A): Promise<R>;
  /** Calls every PE of the team, this one too. The results are in PE order. */
  callAll(...args: A): Promise<R[]>;
  /** Has no reply. False means that it was accepted, but that you should await `team.flush()` before sending more. */
  send(pe: number, ...args: A): boolean;
  /** Sends to every PE of the team, this one too. */
  sendAll(...args: A): boolean;
}

const routes = new WeakMap<object, Route>();

/**
 * Defines a handler whose parameters allow a function or a symbol. Neither can travel, so the message's methods do not
 * take them. Not collective.
 */
export function activeMessage<A extends unknown[], R>(
  team: TeamLike,
  name: string,
  handler: (...args: A) => R,
  // Generic code cannot show that its values are sendable, and so must get the other form. This matches only where it
  // is certain that they are not.
  ...none: [A] extends [Arguments<A>] ? [never] : []
): ActiveMessage<Arguments<A>, Awaited<R>>;
/**
 * Defines this PE's handler for a name, and returns the means to run that name's handler on any PE. Not collective: a
 * message that arrives before its handler is defined waits for it. Defining a name twice on a team throws.
 */
export function activeMessage<A extends unknown[], R>(
  team: TeamLike,
  name: string,
  handler: (...args: A) => R,
): ActiveMessage<A, Awaited<R>>;
export function activeMessage(team: TeamLike, name: string, handler: Handler, ..._: unknown[]): object {
  const context = contextOf(team);
  const route = Mail.of(context.runtime).forTeam(context).define(name, handler);
  context.runtime.handlersDefined++;
  // Only counted and spread, `args` need not be allocated. These stay short, so that the engine inlines them.
  const message: ActiveMessage<unknown[], unknown> = {
    call: (pe, ...args) => (args.length > 3 ? callAny(route, pe, ...args) : callFew(route, pe, args.length, ...args)),
    callAll: (...args) => route.callAll(args),
    send: (pe, ...args) => (args.length > 3 ? sendAny(route, pe, ...args) : sendFew(route, pe, args.length, ...args)),
    sendAll: (...args) => route.sendAll(args),
  };
  routes.set(message, route);
  return message;
}

const sendAny = (route: Route, pe: number, ...args: unknown[]): boolean => route.send(pe, args);
const callAny = (route: Route, pe: number, ...args: unknown[]): Promise<unknown> => route.call(pe, args);

function areNumbers(count: number, a: unknown, b: unknown, c: unknown): boolean {
  return typeof a === "number" && (count < 2 || typeof b === "number") && (count < 3 || typeof c === "number");
}

/** For up to three arguments. It adds to a run itself, as the engine inlines calls only four deep. */
function sendFew(route: Route, pe: number, count: number, a?: unknown, b?: unknown, c?: unknown): boolean {
  const added =
    areNumbers(count, a, b, c) &&
    route.boxOf(pe)?.addToRun(route.runHead + count, count, a as number, b as number, c as number);
  return added ? route.outboxes.accepting : sendOutsideRun(route, pe, count, a, b, c);
}

function sendOutsideRun(route: Route, pe: number, count: number, a: unknown, b: unknown, c: unknown): boolean {
  if (areNumbers(count, a, b, c)) return route.beginRun(pe, count, a as number, b as number, c as number);
  return count === 1 && !Array.isArray(a) ? route.sendBare(pe, a) : route.send(pe, listOf(count, a, b, c));
}

function callFew(route: Route, pe: number, count: number, a?: unknown, b?: unknown, c?: unknown): Promise<unknown> {
  if (!areNumbers(count, a, b, c)) return route.call(pe, listOf(count, a, b, c));
  return route.callFew(pe, count, a as number, (b ?? 0) as number, (c ?? 0) as number);
}

function listOf(count: number, a: unknown, b: unknown, c: unknown): unknown[] {
  return count === 0 ? [] : count === 1 ? [a] : count === 2 ? [a, b] : [a, b, c];
}

export function routeOf(message: object): Route {
  const route = routes.get(message);
  if (route) return route;
  throw new DistributedError("configuration", `expected the result of activeMessage(), but got ${show(message)}`);
}
