import { show } from "../base/format.ts";
import { type Borrowed, decode } from "../codec/index.ts";
import { currentCallback } from "../runtime/callback.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Stall, Wait } from "../runtime/stalls.ts";
import { titleOf } from "./channel.ts";
import { giveBack } from "./handle.ts";
import { corrupt } from "./inbox.ts";
import type { TeamMail } from "./team-mail.ts";

/** Who is asking. A marker has no team, as barriers do not count it. */
export interface Caller {
  readonly teamMail: TeamMail | undefined;
  readonly name: string;
  /** The start of a stall report: `call "ping" on team "world"`. */
  readonly label: string;
  readonly isFlush?: boolean;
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
  /** Those in its result, if any. */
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

  /** For a result that the program will never see. */
  discard(): void {
    const release = () => giveBack(this.handles ?? []);
    this.promise.then(release, release);
  }
}

/** The requests of this PE that await a reply. */
export class Calls {
  /** By world PE: the answers that handlers wait for. */
  readonly awaitedByHandlers: Int32Array;
  /** How many of those are to flushes. */
  handlersFlushes = 0;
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
    const { teamMail } = caller;
    if (teamMail) {
      teamMail.team.sent++;
      teamMail.team.unfinished++;
      teamMail.callsTo[worldPe]++;
    }
    return call;
  }

  /** For a call that never went out. */
  withdraw(call: PendingCall, error: unknown): void {
    this.#take(call.worldPe, call.id).fail(error);
  }

  /** False if it was over already. */
  conclude(call: PendingCall): boolean {
    if (call.over) return false;
    call.over = true;
    this.#runtime.openCalls--;
    if (call.byHandler) this.#countForHandler(call, -1);
    const { teamMail, label } = call.caller;
    if (teamMail) {
      // It has timed out. From here on it is owed as a send is, until its reply comes.
      if (this.#slots[call.id] === call) teamMail.noteSend(call.worldPe);
      teamMail.team.unfinished--;
      teamMail.callsTo[call.worldPe]--;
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
      const value = decode(bytes, start, end, { source, borrowed: arrived });
      if (failed) call.fail(remoteError(value, source, call.caller.name));
      else if (this.conclude(call)) {
        if (arrived.length > 0) call.handles = arrived.splice(0);
        call.resolve(value);
      }
    } catch (error) {
      call.fail(error);
    }
    // The reply came after a time-out, or could be read only in part.
    if (arrived.length > 0) giveBack(arrived);
  }

  #countForHandler({ worldPe, caller }: PendingCall, change: number): void {
    this.awaitedByHandlers[worldPe] += change;
    if (caller.isFlush) this.handlersFlushes += change;
  }

  #take(source: number, id: number): PendingCall {
    const call = this.#slots[id];
    if (call?.worldPe !== source) throw corrupt(source, "it answers no call");
    this.#slots[id] = undefined;
    if (call.caller.teamMail) call.caller.teamMail.team.done++;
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
