import type { AnyElements, Elements, ElementType } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { formatPes } from "../../base/format.ts";
import { ARRAY_KIND_NAMES } from "../../base/generated/array-kind.ts";
import type { Window } from "../../memory/window.ts";
import type { Resource } from "../../messages/shared-object.ts";
import { native } from "../../native/index.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Stall } from "../../runtime/stalls.ts";
import type { TeamContext } from "../../runtime/team-context.ts";
import { classNameOf, type Kind } from "./kind.ts";
import type { Layout } from "./layout.ts";
import { type Operation, OperationQueue } from "./operation-queue.ts";
import { ScalarBatcher } from "./scalar-batcher.ts";

/** An array's memory on one PE, which outlasts its conversions. */
export class Storage implements Resource {
  core: Core;
  /** Views of the parts that this PE has mapped, each made at its first use. */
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
    return Math.max(...this.layout.partLengths) * this.type.width;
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
      this.#mapped[part] = this.window.mappedView(this.type, part, layout.partLengths[part]);
    }
    return this.#mapped[part];
  }

  convert(kind: Kind): void {
    const old = this.core;
    this.core = new Core(this, kind, old.generation + 1);
    old.batcher.flush();
    old.end(convertedError());
    this.window.detachViews();
  }

  unheld(): void {
    this.window.detachViews();
  }

  close(): void {
    this.core.batcher.cursor.endRun();
  }

  drop(): void {
    this.core.end(this.team.ended ?? new DistributedError("runtime", "this array has been freed"));
    this.window.free();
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
  readonly operations: OperationQueue;
  readonly batcher: ScalarBatcher;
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
    this.id = native.arrayCreate(
      storage.window.id,
      this.type.code,
      ARRAY_KIND_NAMES.indexOf(kind),
      this.layout.blockSize,
    );
    this.operations = new OperationQueue(this);
    this.batcher = new ScalarBatcher(this);
  }

  get title(): string {
    return `${classNameOf(this.kind)}<${this.type.name}>`;
  }

  /** Whether a scalar call may skip the queue and go straight to mapped memory. A trace should show every call. */
  get direct(): boolean {
    return (
      this.batcher.cursor.count + this.operations.unfinished.count === 0 &&
      !this.locks &&
      this.runtime.tracer === undefined
    );
  }

  /** Queues an operation behind the scalar calls that were made before it. */
  run<T>(operation: Operation<T>): Promise<T> {
    this.batcher.flush();
    return this.operations.run(operation);
  }

  runSync<T>(operation: Operation<T>): T {
    this.batcher.flush();
    return this.operations.wait<T>((resolve, reject) => this.operations.submit(operation, resolve, reject));
  }

  flush(): Promise<void> | undefined {
    this.batcher.flush();
    return this.operations.unfinished.wait();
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
    this.batcher.discard(reason);
    const free = () => this.runtime.ended || native.arrayFree(this.id);
    // A `read` or `write` that still waits for its lock will need the native array, to release the lock.
    if (!this.flush()?.then(free)) free();
  }
}
