import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { contextOf } from "../runtime/team-context.ts";
import type { TeamLike } from "../runtime/team-like.ts";
import type { HandlerFunction } from "./local-handler.ts";
import { messagesOf } from "./message-layer.ts";
import type { RemoteHandler } from "./remote-handler.ts";

/** Types that travel as they are, so that `Sendable` need not look inside them. */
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

const remoteHandlers = new WeakMap<object, RemoteHandler>();

/**
 * Defines a handler whose parameters allow a function or a symbol. Neither can travel, so the message's methods do not
 * take them. Not collective.
 */
export function activeMessage<A extends unknown[], R>(
  team: TeamLike,
  name: string,
  handler: (...args: A) => R,
  // Generic code cannot show that its values are sendable, and must get the other overload. So this one matches only
  // where it is certain that they are not.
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
export function activeMessage(team: TeamLike, name: string, handler: HandlerFunction, ..._: unknown[]): object {
  const context = contextOf(team);
  const remote = messagesOf(context).define(name, handler);
  context.runtime.handlersDefined++;
  // The JIT allocates no array for `args` while it is only counted and spread, and inlines these while they stay short.
  const message: ActiveMessage<unknown[], unknown> = {
    call: (pe, ...args) => (args.length > 3 ? callAny(remote, pe, ...args) : callFew(remote, pe, args.length, ...args)),
    callAll: (...args) => remote.callAll(args),
    send: (pe, ...args) => (args.length > 3 ? sendAny(remote, pe, ...args) : sendFew(remote, pe, args.length, ...args)),
    sendAll: (...args) => remote.sendAll(args),
  };
  remoteHandlers.set(message, remote);
  return message;
}

const sendAny = (remote: RemoteHandler, pe: number, ...args: unknown[]): boolean => remote.send(pe, args);
const callAny = (remote: RemoteHandler, pe: number, ...args: unknown[]): Promise<unknown> => remote.call(pe, args);

function areNumbers(count: number, a: unknown, b: unknown, c: unknown): boolean {
  return typeof a === "number" && (count < 2 || typeof b === "number") && (count < 3 || typeof c === "number");
}

/** `send` for up to three arguments. It calls the outbox itself, as the JIT inlines calls only four deep. */
function sendFew(remote: RemoteHandler, pe: number, count: number, a?: unknown, b?: unknown, c?: unknown): boolean {
  const added =
    areNumbers(count, a, b, c) &&
    remote.boxOf(pe)?.addToRun(remote.runHead + count, count, a as number, b as number, c as number);
  return added ? remote.outboxes.accepting : sendOutsideRun(remote, pe, count, a, b, c);
}

function sendOutsideRun(remote: RemoteHandler, pe: number, count: number, a: unknown, b: unknown, c: unknown): boolean {
  if (areNumbers(count, a, b, c)) return remote.beginRun(pe, count, a as number, b as number, c as number);
  return count === 1 && !Array.isArray(a) ? remote.sendBare(pe, a) : remote.send(pe, listOf(count, a, b, c));
}

function callFew(
  remote: RemoteHandler,
  pe: number,
  count: number,
  a?: unknown,
  b?: unknown,
  c?: unknown,
): Promise<unknown> {
  if (!areNumbers(count, a, b, c)) return remote.call(pe, listOf(count, a, b, c));
  return remote.callFew(pe, count, a as number, (b ?? 0) as number, (c ?? 0) as number);
}

function listOf(count: number, a: unknown, b: unknown, c: unknown): unknown[] {
  return count === 0 ? [] : count === 1 ? [a] : count === 2 ? [a, b] : [a, b, c];
}

export function remoteHandlerOf(message: object): RemoteHandler {
  const remote = remoteHandlers.get(message);
  if (remote) return remote;
  throw new DistributedError("configuration", `expected the result of activeMessage(), but got ${show(message)}`);
}

/** Makes a message's handler, which must not be async, own the handles in its arguments instead of borrowing them. */
export function keepHandles(message: object): void {
  const { team, name } = remoteHandlerOf(message);
  messagesOf(team).entry(name).keepsHandles = true;
}
