import { DistributedError } from "../base/errors.ts";
import type { Arrival, Parcel } from "../codec/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { OWN } from "./channel.ts";
import { Mail } from "./mail.ts";
import type { Route } from "./route.ts";

/** The first field of a parcel. */
export const HANDLE_TYPES = { team: 0, region: 1, oneSidedRegion: 2, darc: 3, array: 4 } as const;

/** What a shared object is on one PE. */
export interface Resource {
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
  readonly route: Route;
  /** Keys count up for the team's objects, and down, apart on each PE, for those that one PE makes alone. */
  collectiveKeys = 0;
  ownKeys = 0;

  private constructor(team: TeamContext) {
    const handler = (notice: unknown, key: unknown) => this.objects.get(key as number)?.hear(notice as number);
    // The notices are about objects of every kind, but that is the only code of the program's that they run.
    this.route = Mail.of(team.runtime).forTeam(team).define(`${OWN}a Darc's onDrop`, handler);
    team.onEnd(() => {
      for (const object of this.objects.values()) object.destroy();
    });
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
  usable = true;
  #handles = 0;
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

  retain(): void {
    this.#handles++;
  }

  /** Never waits. The others hear of it once this PE's operations on the team have finished. */
  release(): void {
    if (!this.#alive || --this.#handles > 0) return;
    this.resource.unheld?.();
    const operations = this.team.finishOperations();
    if (!operations) return void this.#settle();
    this.#copies++;
    this.team.track(operations.then(() => this.hear(RELEASE)));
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
    this.usable = false;
    this.resource.close?.();
  }

  /** Drops it on this PE, whatever handles there are. No PE may be using it. */
  destroy(): void {
    if (!this.#alive) return;
    this.#alive = this.usable = false;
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

  #settle(): void {
    if (!this.#alive || this.#handles > 0 || this.#copies > 0) return;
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
