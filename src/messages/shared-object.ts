// Indirect reference counting (Piquer). Each PE counts its own handles and the references that it has sent. When both
// are zero it tells its parent, the PE from which it had its first reference. No count passes through a third PE, so no
// notice can overtake another, and each reference that travels costs one notice. The members of a team start as a
// binary tree under PE 0, down which the final drop spreads in log₂P steps.
import { DistributedError } from "../base/errors.ts";
import type { Arrival, HandleRef } from "../codec/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { HANDLER_BYTES } from "./footprint.ts";
import { LocalHandles } from "./local-handles.ts";
import { teamOfHandle } from "./message-layer.ts";
import { type Entry, ObjectTable, type Resource } from "./object-table.ts";

export type { Resource };

/** The `type` of a handle reference. */
export const HANDLE_TYPES = { team: 0, region: 1, oneSidedRegion: 2, darc: 3, array: 4 } as const;

// The notices: a child has no references left, or the object is to be dropped.
const [RELEASE, DROP] = [0, 1];

/** A region, an array or a Darc: a resource on each of some PEs, which goes when no PE or message refers to it. */
export class SharedObject<R extends Resource> implements Entry {
  readonly local: LocalHandles;
  readonly table: ObjectTable;
  /** False once it has been dropped or freed. */
  #alive = true;
  /** The references that this PE has sent, or that its children in the tree began with, and that are not released. */
  #references: number;
  /** The team PE that counts a reference for this one. */
  #parent: number | undefined;
  /** Memory that the first reference to be sent charges to the allowance of `send`. */
  #unsentBytes: number;

  private constructor(
    readonly team: TeamContext,
    readonly key: number,
    readonly resource: R,
    readonly isRoot: boolean,
  ) {
    this.local = new LocalHandles(team.runtime.collector, resource.bytes, () => this.#onLastHandleGone());
    this.#references = this.#children().length;
    if (key > 0 && !isRoot) this.#parent = (team.pe - 1) >> 1;
    // A loop that makes and sends one-sided regions would otherwise pile up thousands before `send` returns false.
    this.#unsentBytes = key < 0 && isRoot ? resource.bytes : 0;
    this.table = ObjectTable.of(team);
    this.table.add(this);
  }

  /** Every member calls this at the same step of a collective, and then takes a handle before anything else. */
  static collective<R extends Resource>(team: TeamContext, resource: R): SharedObject<R> {
    return new SharedObject(team, ObjectTable.of(team).nextCollectiveKey(), resource, team.pe === 0);
  }

  /** An object that this PE makes alone. Other PEs have a resource for it only while they hold a handle. */
  static own<R extends Resource>(team: TeamContext, resource: R): SharedObject<R> {
    return new SharedObject(team, ObjectTable.of(team).nextOwnKey(), resource, true);
  }

  static find<R extends Resource>(team: TeamContext, key: number): SharedObject<R> | undefined {
    return ObjectTable.of(team).objects.get(key) as SharedObject<R> | undefined;
  }

  /**
   * The object that a handle reference names, for which the caller must take a handle at once. `attach` makes the
   * resource for an object that another PE made alone.
   */
  static receive<R extends Resource>(
    [teamId, key]: readonly number[],
    arrival: Arrival,
    attach?: (team: TeamContext) => R,
  ): SharedObject<R> {
    const team = teamOfHandle(teamId, arrival);
    // Another PE's memory stays for as long as garbage here holds it.
    if (attach) team.runtime.collector.collectIfDue();
    const object = SharedObject.find<R>(team, key) ?? (attach && new SharedObject(team, key, attach(team), false));
    if (!object) {
      throw new DistributedError("runtime", `PE ${arrival.source} sent a handle to an object that has been freed`);
    }
    const sender = team.teamPe(arrival.source) as number;
    if (object.isRoot || object.#parent !== undefined) object.#notify(sender, RELEASE);
    else object.#parent = sender;
    return object;
  }

  /** What a handle's `[PACK]` returns. `receive` reads the first two fields, and `more` follow them. */
  reference(type: number, more: readonly number[] = []): HandleRef {
    const sent = (copies: number) => {
      const { outboxes } = this.table.notices;
      outboxes.countUnflushed(this.#unsentBytes);
      if (this.#unsentBytes > HANDLER_BYTES) outboxes.wroteLarge(this.#unsentBytes);
      this.#unsentBytes = 0;
      this.#references += copies;
      this.#releaseIfUnused();
    };
    const checkTarget = (worldPe: number) => this.team.checkReceiver(worldPe);
    return { type, fields: [this.team.id, this.key, ...more], checkTarget, sent };
  }

  /** Gives the program a view of the object's memory, which keeps the object until the view is garbage. */
  lendView<V extends ArrayBufferView>(view: V): V {
    this.local.addView(view);
    return view;
  }

  receiveNotice(notice: number): void {
    if (notice === DROP) {
      for (const child of this.#children()) this.#notify(child, DROP);
      this.destroy();
    } else {
      this.#references--;
      this.#releaseIfUnused();
    }
  }

  /** Ends a collective `free`. It takes a second barrier, as a slower PE may have begun operations during the first. */
  async free(steps: { barrier(): Promise<void> }): Promise<void> {
    this.close();
    await steps.barrier();
    this.destroy();
  }

  /** Makes this PE's handles throw. Operations under way go on. */
  close(): void {
    this.local.invalidate();
    this.resource.close?.();
  }

  /** Drops it on this PE, whatever handles there are. No PE may be using it. */
  destroy(): void {
    if (!this.#alive) return;
    const { runtime } = this.team;
    this.#alive = false;
    this.local.invalidate();
    this.local.forget();
    this.table.delete(this);
    // A sleeping `waitUntil` on it must now reject.
    runtime.watchers.recheck();
    try {
      this.resource.drop();
    } catch (error) {
      runtime.fatal("dropping an object failed", error);
    }
  }

  /** This PE's unfinished operations on the team count as one more reference, since they may use the object. */
  #onLastHandleGone(): void {
    this.resource.unheld?.();
    const operations = this.team.finishOperations();
    if (!operations) return void this.#releaseIfUnused();
    this.#references++;
    this.team.track(operations.then(() => this.receiveNotice(RELEASE)));
  }

  #releaseIfUnused(): void {
    if (!this.#alive || this.local.held || this.#references > 0) return;
    if (this.#parent !== undefined) this.#notify(this.#parent, RELEASE);
    this.#parent = undefined;
    if (this.key < 0) this.destroy();
    // The root's own drop goes by message too, so that a Darc's `onDrop` never runs inside `release`.
    else if (this.isRoot) this.#notify(this.team.pe, DROP);
  }

  #children(): number[] {
    const { pe, size } = this.team;
    return this.key < 0 ? [] : [2 * pe + 1, 2 * pe + 2].filter((child) => child < size);
  }

  #notify(pe: number, notice: number): void {
    // As a team ends, one object's drop may release another that is about to go too.
    if (!this.team.ended) this.table.notices.notify(pe, [notice, this.key]);
  }
}
