import type { AnyElements, Elements, ElementType } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import type { Window } from "../../memory/window.ts";
import type { Resource } from "../../messages/shared-object.ts";
import { native } from "../../native/index.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Stall } from "../../runtime/stalls.ts";
import type { TeamContext } from "../../runtime/team-context.ts";
import type { Layout } from "./layout.ts";
import { Operations } from "./operations.ts";
import { Stage } from "./stage.ts";

/** The kinds, in the order of their native codes, with the names that users know them by. */
export const KINDS = {
  atomic: "AtomicArray",
  unsafe: "UnsafeArray",
  readOnly: "ReadOnlyArray",
  localLock: "LocalLockArray",
  globalLock: "GlobalLockArray",
} as const;

export type Kind = keyof typeof KINDS;
export const KIND_NAMES = Object.keys(KINDS) as readonly Kind[];

/** An array's memory on one PE, which outlasts its conversions. */
export class Storage implements Resource {
  core: Core;
  /** By part, once used, if JavaScript may work on it directly. */
  readonly #mapped: (Elements | undefined)[] = [];
  #lent: WeakSet<ArrayBufferLike> | undefined;

  constructor(
    readonly team: TeamContext,
    readonly window: Window,
    readonly type: ElementType,
    readonly layout: Layout,
    kind: Kind,
  ) {
    this.core = new Core(this, kind, 0);
  }

  get bytes(): number {
    return this.layout.longestPart * this.type.width;
  }

  /** Elements of this PE's part, for users. */
  view(offset: number, length: number): Elements {
    const view = this.window.view(this.type, offset, length);
    this.#lent ??= new WeakSet();
    this.#lent.add(view.buffer);
    return view;
  }

  /** Whether a typed array is a view of this PE's part. */
  holds(elements: AnyElements): boolean {
    return this.#lent?.has(elements.buffer) ?? false;
  }

  /** The start of a part, if it is reached by mapped memory. */
  mapped(part: number): Elements | undefined {
    const { team, layout } = this;
    if (this.#mapped[part] === undefined && team.runtime.isMapped(team.worldPes[part])) {
      this.#mapped[part] = this.window.mappedView(this.type, part, layout.countBelow(part, layout.length));
    }
    return this.#mapped[part];
  }

  convert(kind: Kind): void {
    const old = this.core;
    this.core = new Core(this, kind, old.generation + 1);
    old.stage.flush();
    old.end(convertedError());
    this.window.detachViews();
  }

  unheld(): void {
    this.window.detachViews();
  }

  close(): void {
    this.core.stage.cursor.endRun();
  }

  drop(): void {
    this.core.end(this.team.ended ?? new DistributedError("runtime", "this array has been freed"));
    this.window.free();
  }

  abandon(): void {
    this.drop();
  }
}

export function convertedError(): DistributedError {
  return new DistributedError("runtime", "this array has been converted. Use the one that its into* call resolved to.");
}

/** An array of one kind on one PE: what its handles and views share. */
export class Core {
  /** Native code's number for it. */
  readonly id: number;
  readonly team: TeamContext;
  readonly runtime: Runtime;
  readonly type: ElementType;
  readonly layout: Layout;
  readonly locks: boolean;
  readonly operations: Operations;
  readonly stage: Stage;
  /** Why it can no longer be used. */
  ended: DistributedError | undefined;
  /** The `read` and `write` bodies that are running. */
  bodies = 0;

  /** `generation` counts the conversions before it. */
  constructor(
    readonly storage: Storage,
    readonly kind: Kind,
    readonly generation: number,
  ) {
    ({ team: this.team, type: this.type, layout: this.layout } = storage);
    this.runtime = this.team.runtime;
    this.locks = kind === "localLock" || kind === "globalLock";
    this.id = native.arrayCreate(storage.window.id, this.type.code, KIND_NAMES.indexOf(kind), this.layout.blockSize);
    this.operations = new Operations(this);
    this.stage = new Stage(this);
  }

  get title(): string {
    return `${KINDS[this.kind]}<${this.type.name}>`;
  }

  /** Whether a scalar call may skip the queue and go straight to mapped memory. A trace should show every call. */
  get direct(): boolean {
    return (
      this.stage.cursor.count + this.operations.unfinished.count === 0 &&
      !this.locks &&
      this.runtime.tracer === undefined
    );
  }

  assertUsable(): void {
    if (this.ended) throw this.ended;
    if (this.bodies > 0) {
      throw new DistributedError("runtime", `the body of a read or write called the ${this.title} whose lock it holds`);
    }
  }

  stall(name: string): Stall {
    const { team, runtime } = this;
    const pes = team.worldPes.filter((pe) => (this.locks ? pe !== runtime.pe : !runtime.isMapped(pe)));
    const cause = this.locks ? "its lock, which a read or write holds on" : "an answer from";
    const who = `${pes.length > 1 ? "one of " : ""}${formatPes(pes.length > 0 ? pes : [runtime.pe])}`;
    return { text: `${name} on ${this.title} waits for ${cause} ${who}`, pes };
  }

  end(reason: DistributedError): void {
    this.ended = reason;
    this.stage.discard(reason);
    const free = () => this.runtime.ended || native.arrayFree(this.id);
    // A body that still waits for its lock needs the native array to let go of it.
    if (!this.operations.flush()?.then(free)) free();
  }
}
