// Finds shared objects by team and key, and does what concerns all the objects of a team or of the world.
import type { TeamContext } from "../runtime/team-context.ts";
import type { LocalHandles } from "./local-handles.ts";
import { defineInternal } from "./message-layer.ts";
import type { RemoteHandler } from "./remote-handler.ts";

/** What a shared object is on one PE. */
export interface Resource {
  /** The heap memory that a handle keeps alive, on the PE that has the most of it. */
  readonly bytes: number;
  /** The program's code that must run once as the object ends, even if the world ends first. `drop` runs it too. */
  readonly finalize?: (() => void) | undefined;
  /** Runs when this PE holds no handle any more, though a message may bring it another. */
  unheld?(): void;
  /** Runs when its handles begin to throw, to shut the fast paths that do not check a handle. */
  close?(): void;
  /** Runs once: when nobody holds a handle, the object or its team is freed, or the world has ended. */
  drop(): void;
}

/** A shared object, as the table sees it. */
export interface Entry {
  readonly key: number;
  readonly resource: Resource;
  readonly local: LocalHandles;
  receiveNotice(notice: number): void;
  close(): void;
  destroy(): void;
}

/** The objects of all teams of the open world, the oldest first. */
const everyObject = new Set<Entry>();
const tables = new WeakMap<TeamContext, ObjectTable>();

export class ObjectTable {
  readonly objects = new Map<number, Entry>();
  /** Carries the reference counts' notices, as `[notice, key]`. */
  readonly notices: RemoteHandler;
  readonly #team: TeamContext;
  readonly #disposed = new Set<Entry>();
  #collectiveKeys = 0;
  #ownKeys = 0;

  private constructor(team: TeamContext) {
    const receive = (notice: number, key: number) => this.objects.get(key)?.receiveNotice(notice);
    this.#team = team;
    this.notices = defineInternal(team, "the release of a handle", receive);
    team.onEnd(() => {
      for (const object of this.objects.values()) object.destroy();
    });
  }

  static of(team: TeamContext): ObjectTable {
    return tables.getOrInsertComputed(team, () => new ObjectTable(team));
  }

  /** A positive key, which is the same on all members if they ask in the same order. */
  nextCollectiveKey(): number {
    return ++this.#collectiveKeys;
  }

  /** A negative key, which no other member gets. */
  nextOwnKey(): number {
    return -(++this.#ownKeys * this.#team.size + this.#team.pe);
  }

  add(object: Entry): void {
    this.objects.set(object.key, object);
    everyObject.add(object);
  }

  delete(object: Entry): void {
    this.objects.delete(object.key);
    everyObject.delete(object);
  }

  /** The team's next barrier releases the object's handles, if by then all have left their `using` scopes. */
  releaseAtBarrier(object: Entry): void {
    this.#disposed.add(object);
    this.#team.whenQuiescent = () => {
      for (const { local } of this.#disposed) local.releaseIfDisposed();
      this.#disposed.clear();
    };
  }

  /** Closes the objects whose memory peers reach directly. After a barrier, the team may then end. */
  closeAll(): void {
    for (const object of this.objects.values()) if (object.resource.close) object.close();
  }
}

/** For when memory has run out. */
export function releaseDisposedHandles(): void {
  for (const { local } of everyObject) local.releaseIfDisposed();
}

/** For the end of the main module, whose `using` scope ends while the rest of the program may still be running. */
export function keepDisposedHandles(): void {
  for (const { local } of everyObject) local.keepDisposed();
}

/** For the end of the world. The newest go first, as they may still use older ones. */
export function finalizeObjects(): void {
  for (const { resource } of [...everyObject].reverse()) resource.finalize?.();
}
