import { show } from "../base/format.ts";
import { type HandleRef, PACK } from "../codec/index.ts";
import type { Team } from "../collectives/team.ts";
import { Handle } from "../messages/handle.ts";
import { HANDLE_TYPES } from "../messages/shared-object.ts";
import { createDarc, type DarcCell, type DarcObject, type DarcOptions } from "./darc-cell.ts";

/** What every class of Darc has. */
export abstract class DarcHandle<T> implements Disposable {
  readonly #handle: Handle<DarcCell<T>>;

  /** @internal */
  protected constructor(object: DarcObject<T>) {
    this.#handle = new Handle(object, this.constructor.name);
  }

  /** @internal */
  protected get object(): DarcObject<T> {
    return this.#handle.object;
  }

  /** The team that has its values. */
  get team(): Team {
    return this.object.team.facade as Team;
  }

  /** Not collective. Another handle. A handler only borrows its arguments' handles, and clones one to keep it. */
  clone(): this {
    return this.object.resource.handle(this.object) as this;
  }

  /** Not collective, and never waits. Drops this handle; a second call does nothing. */
  release(): void {
    this.#handle.release();
  }

  /** Releases this handle once no handler can be using it. */
  [Symbol.dispose](): void {
    this.#handle.dispose();
  }

  /** @internal */
  [PACK](): HandleRef {
    return this.object.reference(HANDLE_TYPES.darc);
  }

  /** @internal */
  [Bun.inspect.custom](): string {
    return `${this.constructor.name}(${this.#handle.live ? show(this.object.resource.value) : "released"})`;
  }
}

/** One value on each PE under one name. In a message it arrives as a handle whose value is the target's own. */
export class Darc<T> extends DarcHandle<T> {
  private constructor(object: DarcObject<T>) {
    super(object);
  }

  /** Collective, with a barrier. Each PE gives its own value, which never travels and so may be anything. */
  static create<T>(team: Team, value: T, options?: DarcOptions<T>): Promise<Darc<T>> {
    return createDarc(team, "Darc", value, options, (object) => new Darc(object));
  }

  /** This PE's value. */
  get value(): T {
    return this.object.resource.value;
  }
}
