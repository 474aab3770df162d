import { DistributedError } from "../base/errors.ts";
import type { Arrival, Parcel } from "../codec/index.ts";
import type { Root } from "../runtime/collector.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { Anchor, anchorViews } from "./anchor.ts";
import { OWN } from "./channel.ts";
import { Mail } from "./mail.ts";
import type { Route } from "./route.ts";

/** The first field of a parcel. */
export const HANDLE_TYPES = { team: 0, region: 1, oneSidedRegion: 2, darc: 3, array: 4 } as const;

/** What a shared object is on one PE. */
export interface Resource {
  /** The heap memory that a handle keeps alive, on the PE that has the most of it. */
  readonly bytes: number;
  /** The program's code that must run once as the object ends, even if the world ends first. `drop` runs it too. */
  readonly finalize?: (() => void) | undefined;
  /** This PE holds no handle any more, though a message may bring it one. */
  unheld?(): void;
  /** Its handles throw from now on, so it must shut the paths that do not ask them. */
  close?(): void;
  /** Runs once: nobody holds a handle, or the object or its team was freed. */
  drop(): void;
  /** Runs instead of `drop` when the world ends first. The native world is closed by then. */
  abandon?(): void;
}

const RELEASE = 0;
const DROP = 1;

let openRuntime: Runtime | undefined;

/** The context of the team that a handle in a message names. */
export function teamOfHandle(id: number, { source }: Arrival): TeamContext {
  const team = openRuntime?.teams.get(id);
  if (team) return team;
  const text = `PE ${source} sent PE ${openRuntime?.pe} a handle on a team that it has freed, or is not in`;
  throw new DistributedError("topology", text, { pes: [source] });
}

/** Handles that arrive belong to this world. */
export function receiveHandlesIn(runtime: Runtime): void {
  openRuntime = runtime;
  runtime.onEnd(() => {
    openRuntime = undefined;
  });
}

/** One team's shared objects. */
class Table {
  static readonly #all = new WeakMap<TeamContext, Table>();
  readonly objects = new Map<number, SharedObject<Resource>>();
  /** Those with a `finalize` whose handles have left their `using` scopes, which the next barrier releases. */
  readonly disposed = new Set<SharedObject<Resource>>();
  readonly route: Route;
  /** Keys count up for the team's objects, and down, apart on each PE, for those that one PE makes alone. */
  collectiveKeys = 0;
  ownKeys = 0;

  private constructor(team: TeamContext) {
    const handler = (notice: unknown, key: unknown) => this.objects.get(key as number)?.hear(notice as number);
    this.route = Mail.of(team.runtime).forTeam(team).define(`${OWN}the release of a handle`, handler);
    team.onEnd(() => {
      for (const object of this.objects.values()) object.destroy();
    });
  }

  static *all(runtime: Runtime): Iterable<Table> {
    for (const team of runtime.teams.values()) {
      const table = Table.#all.get(team);
      if (table) yield table;
    }
  }

  static of(team: TeamContext): Table {
    const table = Table.#all.get(team) ?? new Table(team);
    Table.#all.set(team, table);
    return table;
  }
}

/**
 * A distributed reference count. Each PE counts its own handles and the copies that it has sent, and when both reach
 * zero tells the PE that it had its first copy from. No count ever passes through a third PE, so no notice can overtake
 * another. The members of a team start as a binary tree under PE 0, down which the final drop spreads.
 */
export class SharedObject<R extends Resource> {
  /** False once it has been dropped or freed. */
  #alive = true;
  /** False from a little before that, if it is being freed. */
  #usable = true;
  /** Undefined while this PE holds no handle. */
  #root: Root<Anchor> | undefined;
  #copies: number;
  /** The team PE that counts a copy for this one. */
  #creditor: number | undefined;
  readonly #table: Table;

  private constructor(
    readonly team: TeamContext,
    readonly key: number,
    readonly resource: R,
    readonly isRoot: boolean,
  ) {
    this.#copies = this.#children().length;
    if (key > 0 && !isRoot) this.#creditor = (team.pe - 1) >> 1;
    this.#table = Table.of(team);
    this.#table.objects.set(key, this);
  }

  /** Every member calls this at the same step of a collective, and then takes a handle before anything else. */
  static collective<R extends Resource>(team: TeamContext, resource: R): SharedObject<R> {
    return new SharedObject(team, ++Table.of(team).collectiveKeys, resource, team.pe === 0);
  }

  /** An object that this PE makes alone. Other PEs have a resource for it only while they hold a handle. */
  static own<R extends Resource>(team: TeamContext, resource: R): SharedObject<R> {
    return new SharedObject(team, -(++Table.of(team).ownKeys * team.size + team.pe), resource, true);
  }

  static find<R extends Resource>(team: TeamContext, key: number): SharedObject<R> | undefined {
    return Table.of(team).objects.get(key) as SharedObject<R> | undefined;
  }

  /**
   * The object that a parcel names, for which the caller takes a handle at once. `attach` makes the resource for
   * another PE's own object.
   */
  static receive<R extends Resource>(
    [teamId, key]: readonly number[],
    arrival: Arrival,
    attach?: (team: TeamContext) => R,
  ): SharedObject<R> {
    const team = teamOfHandle(teamId, arrival);
    // Another PE's memory stays for as long as garbage here holds it.
    if (attach) team.runtime.collector.collectIfDue();
    const known = SharedObject.find<R>(team, key);
    const object = known ?? (attach && new SharedObject(team, key, attach(team), false));
    if (!object)
      throw new DistributedError("runtime", `PE ${arrival.source} sent a handle to an object that has been freed`);
    const sender = team.teamPe(arrival.source) as number;
    if (object.isRoot || object.#creditor !== undefined) object.#notify(sender, RELEASE);
    else object.#creditor = sender;
    return object;
  }

  /** For a handle's `[PACK]`. `receive` reads the first two fields, and `more` follow them. */
  parcel(type: number, more: readonly number[] = []): Parcel {
    const sent = (copies: number) => {
      this.#copies += copies;
      this.#settle();
    };
    const checkTarget = (worldPe: number) => this.team.checkReceiver(worldPe);
    return { type, fields: [this.team.id, this.key, ...more], checkTarget, sent };
  }

  /** Counts a new handle, which must keep the result. */
  retain(): Anchor {
    const anchor = this.#anchor ?? this.#hold();
    anchor.handles++;
    return anchor;
  }

  release(anchor: Anchor, wasDisposed: boolean): void {
    if (wasDisposed) anchor.disposed--;
    if (--anchor.handles === 0) this.#letGo();
    // A sleeping `waitUntil` on that handle must now reject.
    this.team.runtime.watchers.recheck();
  }

  /** Counts a handle as out of scope. */
  dispose(anchor: Anchor): void {
    anchor.disposed++;
    if (!this.resource.finalize) return;
    const { disposed } = this.#table;
    disposed.add(this);
    this.team.whenQuiescent = () => {
      for (const object of disposed) object.#releaseIfDisposed();
      disposed.clear();
    };
  }

  /** For when memory has run out. */
  static releaseAllDisposed(runtime: Runtime): void {
    for (const object of SharedObject.#all(runtime)) object.#releaseIfDisposed();
  }

  /** For the end of the main module, whose `using` scope ends while the rest of the program may still be running. */
  static keepAllDisposed(runtime: Runtime): void {
    for (const object of SharedObject.#all(runtime)) {
      const anchor = object.#anchor;
      if (anchor?.disposed) anchor.disposed = Number.NEGATIVE_INFINITY;
    }
  }

  /** For the end of the world. The newest go first, as they may still use older ones. */
  static finalizeAll(runtime: Runtime): void {
    for (const { resource } of SharedObject.#all(runtime).reverse()) resource.finalize?.();
  }

  /** Gives the program a view of the object's memory, which keeps the object for as long as a garbage handle would. */
  lendView<V extends ArrayBufferView>(view: V): V {
    anchorViews(view.buffer, this.#anchor as Anchor);
    return view;
  }

  /** Call before a borrowed handle is given back. If it is the last, the views that it gave hold the object on. */
  holdForViews(): void {
    const anchor = this.#anchor;
    if (anchor?.viewed && anchor.handles === 1) anchor.handles++;
  }

  hear(notice: number): void {
    if (notice === DROP) return void this.#dropEverywhere();
    this.#copies--;
    this.#settle();
  }

  /** For a collective `free`, after its barrier. A slower PE may have begun operations while it was still in that. */
  async free(steps: { barrier(): Promise<void> }): Promise<void> {
    this.#close();
    await steps.barrier();
    this.destroy();
  }

  /** The first half of `free`, for a team's objects that peers reach directly. A barrier must follow. */
  static closeAll(team: TeamContext): void {
    for (const object of Table.of(team).objects.values()) if (object.resource.close) object.#close();
  }

  #close(): void {
    this.#makeUnusable();
    this.resource.close?.();
  }

  #makeUnusable(): void {
    this.#usable = false;
    const anchor = this.#anchor;
    if (anchor) anchor.usable = false;
  }

  /** Drops it on this PE, whatever handles there are. No PE may be using it. */
  destroy(): void {
    if (!this.#alive) return;
    this.#alive = false;
    this.#makeUnusable();
    if (this.#root) this.team.runtime.collector.forget(this.#root);
    this.#table.objects.delete(this.key);
    if (this.team.runtime.ended) return void this.resource.abandon?.();
    // A sleeping `waitUntil` on it must now reject.
    this.team.runtime.watchers.recheck();
    try {
      this.resource.drop();
    } catch (error) {
      this.team.runtime.fatal("dropping an object failed", error);
    }
  }

  static #all(runtime: Runtime): SharedObject<Resource>[] {
    return [...Table.all(runtime)].flatMap(({ objects }) => [...objects.values()]);
  }

  get #anchor(): Anchor | undefined {
    return this.#root?.target.deref();
  }

  #hold(): Anchor {
    const { collector } = this.team.runtime;
    // The handles so far have become garbage, which the collector has yet to report.
    if (this.#root) collector.forget(this.#root);
    const anchor = new Anchor(this.#usable);
    this.#root = collector.watch(anchor, this.resource.bytes, this.#onGarbage);
    return anchor;
  }

  readonly #onGarbage = (): void => this.#letGo();

  #releaseIfDisposed(): void {
    const anchor = this.#anchor;
    if (anchor && anchor.disposed < anchor.handles) return;
    if (anchor) Object.assign(anchor, { handles: 0, usable: false });
    this.#letGo();
  }

  /** This PE holds no handle any more. The others hear of it once its operations on the team have finished. */
  #letGo(): void {
    if (!this.#alive || !this.#root) return;
    this.team.runtime.collector.forget(this.#root);
    this.#root = undefined;
    this.resource.unheld?.();
    const operations = this.team.finishOperations();
    if (!operations) return void this.#settle();
    this.#copies++;
    this.team.track(operations.then(() => this.hear(RELEASE)));
  }

  #settle(): void {
    if (!this.#alive || this.#root || this.#copies > 0) return;
    if (this.#creditor !== undefined) this.#notify(this.#creditor, RELEASE);
    this.#creditor = undefined;
    // The root's drop goes by message too, so that users' code for it never runs inside `release`.
    if (this.key < 0) this.destroy();
    else if (this.isRoot) this.#notify(this.team.pe, DROP);
  }

  #dropEverywhere(): void {
    for (const child of this.#children()) this.#notify(child, DROP);
    this.destroy();
  }

  #children(): number[] {
    const { pe, size } = this.team;
    return this.key < 0 ? [] : [2 * pe + 1, 2 * pe + 2].filter((child) => child < size);
  }

  #notify(pe: number, notice: number): void {
    // As a team ends, one object's drop may release another that is about to go too.
    if (!this.team.ended) this.#table.route.notify(pe, [notice, this.key]);
  }
}
