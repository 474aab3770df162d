import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Binding, Invocation } from "./local-handler.ts";
import { NO_GROUP } from "./wire.ts";

/** As high as the limit on calls that wait to leave a PE, since nothing slows their senders. */
const MAX_BYTES = 2 ** 32;

/** The async handlers that have started on this PE and not settled. It ends the job if they hold too much memory. */
export class RunningHandlers {
  /** The oldest first. */
  readonly all = new Set<Invocation>();
  /** Those in a task group, by `#groupKey`, so that a group's wait need not look at the others. */
  readonly #grouped = new Map<number, Set<Invocation>>();
  readonly #runtime: Runtime;
  #bytes = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  add(invocation: Invocation, bytes: number): void {
    const { from } = invocation;
    this.all.add(invocation);
    from.handler.team.unfinished++;
    if (from.group !== NO_GROUP) this.#grouped.getOrInsertComputed(this.#groupKey(from), newSet).add(invocation);
    this.#bytes += bytes;
    if (this.#bytes > MAX_BYTES) this.#overflow(from);
  }

  delete(invocation: Invocation, bytes: number): void {
    const { from } = invocation;
    this.all.delete(invocation);
    this.#bytes -= bytes;
    // A barrier may be waiting for this.
    if (--from.handler.team.unfinished === 0) this.#runtime.progress.kick();
    const group = from.group === NO_GROUP ? undefined : this.#grouped.get(this.#groupKey(from));
    if (group?.delete(invocation) && group.size === 0) this.#grouped.delete(this.#groupKey(from));
  }

  inGroup(source: number, group: number): Iterable<Invocation> {
    return this.#grouped.get(this.#groupKey({ source, group })) ?? [];
  }

  #groupKey({ source, group }: { source: number; group: number }): number {
    return group * this.#runtime.size + source;
  }

  #overflow({ handler, source }: Binding): void {
    const text = `handlers that have not settled hold over ${formatBytes(MAX_BYTES)} of messages on PE ${this.#runtime.pe}, the latest for ${handler.label}. They wait for later messages, or for calls that nest too deeply.`;
    this.#runtime.fatal("a message could not start", new DistributedError("runtime", text, { pes: [source] }));
  }
}

const newSet = (): Set<Invocation> => new Set();
