import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import { registerHandleType } from "../codec/index.ts";
import { collective } from "../collectives/index.ts";
import type { Team } from "../collectives/team.ts";
import { lend } from "../messages/handle.ts";
import { HANDLE_TYPES, type Resource, SharedObject } from "../messages/shared-object.ts";
import { asCallback } from "../runtime/callback.ts";
import type { Collector } from "../runtime/collector.ts";
import { contextOf, type TeamContext } from "../runtime/team-context.ts";
import { finishCreate } from "./allocation.ts";
import { FairLock } from "./fair-lock.ts";

/** What a Darc takes beside its value. */
export interface DarcOptions<T> {
  /**
   * Runs once on each PE: by the first barrier at which no PE and no message holds a handle, and at the latest during
   * `shutdown`. Either awaits it.
   */
  onDrop?: (value: T) => unknown;
}

export type DarcObject<T> = SharedObject<DarcCell<T>>;

/** One PE's value of a Darc of any class. */
export class DarcCell<T> implements Resource {
  readonly bytes = 0;
  readonly lock = new FairLock();
  finalize: (() => void) | undefined;

  constructor(
    readonly team: TeamContext,
    public value: T,
    onDrop: DarcOptions<T>["onDrop"],
    /** Makes a handle of the class that the Darc was created as. */
    readonly handle: (object: DarcObject<T>) => { release(): void },
  ) {
    this.finalize = onDrop && (() => this.#run(onDrop));
  }

  drop(): void {
    if (!this.team.runtime.ended) this.finalize?.();
  }

  #run(onDrop: (value: T) => unknown): void {
    const { team } = this;
    const fail = (error: unknown) => team.runtime.fatal("a Darc's onDrop failed", error);
    this.finalize = undefined;
    let result: unknown;
    try {
      result = asCallback("a Darc's onDrop", () => onDrop(this.value));
    } catch (error) {
      fail(error);
    }
    if (!(result instanceof Promise)) return;
    team.unfinished++;
    const finish = () => {
      team.unfinished--;
      team.runtime.watchers.recheck();
    };
    result.then(finish, fail);
  }
}

/** Collections for Darcs take at most one part in this many of the time. */
const COLLECTION_SHARE = 10;
const MIN_COLLECTION_MS = 2;
let nextCollectionAt: number | undefined;

/**
 * A Darc's value may be of any size, on any member, and goes only when every member finds its handles to be garbage.
 * With no bytes to count, a loop that makes Darcs prompts collections by the clock.
 */
function collectDarcsIfDue(collector: Collector): void {
  const began = performance.now();
  if (nextCollectionAt !== undefined) {
    if (began < nextCollectionAt) return;
    collector.collect();
  }
  nextCollectionAt = began + COLLECTION_SHARE * Math.max(performance.now() - began, MIN_COLLECTION_MS);
}

export async function createDarc<T, H extends { release(): void }>(
  team: Team,
  name: string,
  value: T,
  options: DarcOptions<T> | undefined,
  handle: (object: DarcObject<T>) => H,
): Promise<H> {
  const context = contextOf(team);
  const onDrop = options?.onDrop;
  const check = () => {
    if (options !== undefined) checkOptions(`a ${name}`, options, ["onDrop"]);
    if (onDrop === undefined || typeof onDrop === "function") return "";
    throw new DistributedError("configuration", `onDrop must be a function, but is ${show(onDrop)}`);
  };
  return collective(context, `${name}.create`, check, (steps) => {
    collectDarcsIfDue(context.runtime.collector);
    return finishCreate(steps, handle(SharedObject.collective(context, new DarcCell(context, value, onDrop, handle))));
  });
}

registerHandleType(HANDLE_TYPES.darc, (fields, arrival) => {
  const object: DarcObject<unknown> = SharedObject.receive(fields, arrival);
  return lend(object, object.resource.handle(object), arrival);
});
