import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import type { Team } from "../collectives/team.ts";
import { Handle } from "../messages/handle.ts";
import { defineInternal } from "../messages/message-layer.ts";
import type { RemoteHandler } from "../messages/remote-handler.ts";
import { SharedObject } from "../messages/shared-object.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { DarcHandle } from "./darc.ts";
import { createDarc, type DarcCell, type DarcObject, type DarcOptions } from "./darc-cell.ts";

/** A Darc whose value is reached under a readers-writer lock. Locks are granted in order of asking. */
export abstract class LockedDarc<T> extends DarcHandle<T> {
  /** @internal Resolves to the function that releases the lock. */
  protected abstract acquire(object: DarcObject<T>, exclusive: boolean): Promise<() => void>;

  /** Not collective. Runs `body` on this PE's value while no writer runs. The lock is held until `body` settles. */
  read<R>(body: (value: T) => R): Promise<Awaited<R>> {
    return this.#locked(false, body, (cell) => body(cell.value));
  }

  /** Not collective. As `read`, while no other reader or writer runs. `replace` gives this PE a new value. */
  write<R>(body: (value: T, replace: (value: T) => void) => R): Promise<Awaited<R>> {
    return this.#locked(true, body, async (cell) => {
      let held = true;
      try {
        return await body(cell.value, (value) => {
          if (!held) throw new DistributedError("runtime", "replace was called after its write had given up the lock");
          cell.value = value;
        });
      } finally {
        held = false;
      }
    });
  }

  async #locked<R>(exclusive: boolean, body: unknown, run: (cell: DarcCell<T>) => R): Promise<Awaited<R>> {
    if (typeof body !== "function") {
      throw new DistributedError("tensor", `the body of a read or write must be a function, but is ${show(body)}`);
    }
    const { object } = this;
    const held = new Handle(object, "Darc");
    try {
      const release = await this.acquire(object, exclusive);
      try {
        await object.team.runtime.yieldIfDue(undefined);
        return await run(object.resource);
      } finally {
        release();
      }
    } finally {
      held.release();
    }
  }
}

/** A Darc with a lock on each PE, for bodies that await. */
export class LocalRwDarc<T> extends LockedDarc<T> {
  private constructor(object: DarcObject<T>) {
    super(object);
  }

  /** Collective, with a barrier. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<LocalRwDarc<T>> {
    return createDarc(team, "LocalRwDarc", value, options, (object) => new LocalRwDarc(object));
  }

  /** @internal */
  protected async acquire({ resource: { lock }, team }: DarcObject<T>, exclusive: boolean): Promise<() => void> {
    const claim = lock.claim(exclusive);
    const release = () => lock.giveUp(claim);
    // The wait needs a stall report and a time-out, since a body that asks for its own lock would never get it.
    const describe = () => ({ text: "a LocalRwDarc waits for its lock, which a body on this PE holds", pes: [] });
    try {
      if (claim.state === "waiting") await team.runtime.watchers.during(claim.turn.promise, describe);
    } catch (error) {
      release();
      throw error;
    }
    return release;
  }
}

const [READ, WRITE, RELEASE] = [0, 1, 2];
const lockServers = new WeakMap<TeamContext, RemoteHandler>();
let requests = 0;

/** The handler by which a Darc's home PE grants its lock. After a time-out, a release withdraws the request. */
function defineLockServer(team: TeamContext): RemoteHandler {
  // Keyed by the request's ticket, as the Darc may have been dropped by the time a release arrives.
  const releases = new Map<number, () => void>();
  return defineInternal(team, "a GlobalRwDarc's lock", (key: number, request: number, ticket: number) => {
    if (request === RELEASE) {
      releases.get(ticket)?.();
      return void releases.delete(ticket);
    }
    const lock = SharedObject.find<DarcCell<unknown>>(team, key)?.resource.lock;
    if (!lock) return;
    const claim = lock.claim(request === WRITE);
    releases.set(ticket, () => lock.giveUp(claim));
    return claim.turn.promise;
  });
}

/** A Darc with one lock over the whole team. One of its PEs grants the lock, and does so only while it awaits. */
export class GlobalRwDarc<T> extends LockedDarc<T> {
  private constructor(object: DarcObject<T>) {
    super(object);
  }

  /** Collective, with a barrier. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<GlobalRwDarc<T>> {
    return createDarc(team, "GlobalRwDarc", value, options, (object) => {
      lockServers.getOrInsertComputed(object.team, defineLockServer);
      return new GlobalRwDarc(object);
    });
  }

  /** @internal */
  protected async acquire({ team, key }: DarcObject<T>, exclusive: boolean): Promise<() => void> {
    const [server, home] = [lockServers.get(team) as RemoteHandler, key % team.size];
    const ticket = ++requests * team.size + team.pe;
    const release = () => team.ended || server.notifyAtOnce(home, [key, RELEASE, ticket]);
    try {
      await server.call(home, [key, exclusive ? WRITE : READ, ticket]);
    } catch (error) {
      release();
      throw error;
    }
    return release;
  }
}
