import { show } from "../base/format.ts";
import { type Borrowed, deserialize } from "../codec/index.ts";
import { currentCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { ReplySink } from "./inbox.ts";
import { titleOf } from "./local-handler.ts";
import { corrupt } from "./wire.ts";

/** Where one team's calls are counted. */
export interface CallLedger {
  readonly team: TeamContext;
  /** By world PE: the calls that await its reply. */
  readonly callsTo: Uint32Array;
  /** Makes the next flush and `waitAll` send that PE a marker. */
  addSendTarget(worldPe: number): void;
}

/** What makes a request: a remote handler, or a completion scope. */
export interface Caller {
  /** A completion scope has none, as barriers do not count its markers. */
  readonly ledger: CallLedger | undefined;
  readonly name: string;
  /** The start of a stall report: `call "ping" on team "world"`. */
  readonly label: string;
  readonly isFlush?: boolean;
}

/** Releases the handles that arrived in a message or a reply, and empties the list. */
export function releaseBorrowed(handles: Borrowed[]): void {
  for (const handle of handles.splice(0)) handle.release();
}

/** The call whose promise is being made. One executor serves all, at a quarter of the cost of `withResolvers`. */
let newest: PendingCall | undefined;

function keepResolvers(resolve: (value: unknown) => void, reject: (error: unknown) => void): void {
  (newest as PendingCall).resolve = resolve;
  (newest as PendingCall).reject = reject;
}

export class PendingCall implements Wait {
  since: number | undefined;
  warned = false;
  began = 0;
  /** True once its promise has settled. One that timed out keeps its number until the reply comes. */
  over = false;
  readonly byHandler = currentCallback() !== undefined;
  /** The handles in its result, if any. */
  handles: Borrowed[] | undefined;
  readonly promise: Promise<unknown>;
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;

  constructor(
    readonly calls: Calls,
    readonly id: number,
    readonly caller: Caller,
    readonly worldPe: number,
  ) {
    newest = this;
    this.promise = new Promise(keepResolvers);
    newest = undefined;
  }

  describe(): Stall {
    return { text: `${this.caller.label} waits for PE ${this.worldPe}`, pes: [this.worldPe] };
  }

  fail(error: unknown): void {
    if (this.calls.conclude(this)) this.reject(error);
  }

  /** Releases the handles in a result that the program will never see. */
  discard(): void {
    const release = () => releaseBorrowed(this.handles ?? []);
    this.promise.then(release, release);
  }
}

/** The requests of this PE that await a reply. */
export class Calls implements ReplySink {
  /** By world PE: how many of its replies this PE's handlers wait for. Deadlock probes follow these edges. */
  readonly awaitedByHandlers: Int32Array;
  /** How many of those replies are to flushes. */
  flushesByHandlers = 0;
  readonly #runtime: Runtime;
  #slots: (PendingCall | undefined)[] = [];
  #free: number[] = [];
  readonly #arrived: Borrowed[] = [];

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.awaitedByHandlers = new Int32Array(runtime.size);
    runtime.stalls.addSource(() => this.#pending());
    runtime.onEnd((reason) => {
      for (const call of this.#pending()) call.fail(reason);
    });
  }

  *#pending(): Iterable<PendingCall> {
    for (const call of this.#slots) if (call && !call.over) yield call;
  }

  /** The number that `open` will give. */
  get nextId(): number {
    return this.#free.length > 0 ? this.#free[this.#free.length - 1] : this.#slots.length;
  }

  open(caller: Caller, worldPe: number): PendingCall {
    const call = new PendingCall(this, this.#free.pop() ?? this.#slots.length, caller, worldPe);
    this.#slots[call.id] = call;
    this.#runtime.openCalls++;
    if (call.byHandler) this.#countForHandler(call, 1);
    if (this.#runtime.tracer) call.began = performance.now();
    const { ledger } = caller;
    if (ledger) {
      ledger.team.sent++;
      ledger.team.unfinished++;
      ledger.callsTo[worldPe]++;
    }
    return call;
  }

  /** Rejects a call whose request never left. */
  withdraw(call: PendingCall, error: unknown): void {
    this.#take(call.worldPe, call.id).fail(error);
  }

  /** Marks a call as over. False if it was already. */
  conclude(call: PendingCall): boolean {
    if (call.over) return false;
    call.over = true;
    this.#runtime.openCalls--;
    if (call.byHandler) this.#countForHandler(call, -1);
    const { ledger, label } = call.caller;
    if (ledger) {
      // A call that still has its slot has timed out. Until its reply comes, waits must cover it as they do a send.
      if (this.#slots[call.id] === call) ledger.addSendTarget(call.worldPe);
      ledger.team.unfinished--;
      ledger.callsTo[call.worldPe]--;
    }
    this.#runtime.tracer?.span("messages", label, call.began, { to: call.worldPe });
    return true;
  }

  replyNumber(source: number, id: number, value: number | undefined): void {
    const call = this.#take(source, id);
    if (this.conclude(call)) call.resolve(value);
  }

  replyValue(source: number, id: number, failed: boolean, bytes: Uint8Array, start: number, end: number): void {
    const call = this.#take(source, id);
    const arrived = this.#arrived;
    try {
      const value = deserialize(bytes, start, end, { source, borrowed: arrived });
      if (failed) call.fail(remoteError(value, source, call.caller.name));
      else if (this.conclude(call)) {
        if (arrived.length > 0) call.handles = arrived.splice(0);
        call.resolve(value);
      }
    } catch (error) {
      call.fail(error);
    }
    // The reply came after a time-out, or could be read only in part.
    if (arrived.length > 0) releaseBorrowed(arrived);
  }

  #countForHandler({ worldPe, caller }: PendingCall, change: number): void {
    this.awaitedByHandlers[worldPe] += change;
    if (caller.isFlush) this.flushesByHandlers += change;
  }

  #take(source: number, id: number): PendingCall {
    const call = this.#slots[id];
    if (call?.worldPe !== source) throw corrupt(source, "it answers no call");
    this.#slots[id] = undefined;
    if (call.caller.ledger) call.caller.ledger.team.done++;
    // A burst of calls leaves no large tables behind.
    if (this.#free.push(id) === this.#slots.length && this.#slots.length > 1024) [this.#slots, this.#free] = [[], []];
    return call;
  }
}

/** What a handler threw, with the world PE where that first happened as `pe`. */
function remoteError(thrown: unknown, worldPe: number, name: string): Error {
  const error: Error & { pe?: number; pes?: readonly number[] } =
    thrown instanceof Error ? thrown : new Error(`the handler threw ${show(thrown)}`, { cause: thrown });
  error.pe ??= worldPe;
  if (!error.pes?.length) error.pes = [error.pe];
  error.stack = `${error.stack}\n    in ${titleOf(name)} on PE ${worldPe}`;
  return error;
}
