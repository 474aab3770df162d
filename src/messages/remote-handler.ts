import { type HandleRef, serialize } from "../codec/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Caller, PendingCall } from "./calls.ts";
import { INTERNAL, titleOf } from "./local-handler.ts";
import type { Outbox } from "./outbox.ts";
import { CALL_LIMIT, type Outboxes, SEND_LIMIT } from "./outboxes.ts";
import type { Sender, TeamSender } from "./sender.ts";
import {
  BIND,
  BIND_HEAD_BYTES,
  CALL_NUMBERS,
  CALL_VALUE,
  NO_CALL,
  SEND_NUMBERS,
  SEND_RUN,
  SEND_VALUE,
} from "./wire.ts";

/**
 * The sending end of one name on one team, within one task group. Records carry its id instead. It binds
 * the id at a target before its first message there, and again after each barrier.
 */
export class RemoteHandler implements Caller {
  readonly team: TeamContext;
  readonly name: string;
  /** `runHead + n` is the head of a run of sends that have n numbers each. */
  readonly runHead: number;
  readonly label: string;
  readonly ledger: TeamSender;
  readonly outboxes: Outboxes;
  // The JIT inlines a send only while its methods are short. So they use `private` and not #, whose bytecode is longer.
  private readonly head: number;
  /** By team PE: its outbox. */
  private readonly boxes: Outbox[];
  /** By team PE: the generation of the last send to it. */
  private readonly sentIn: Float64Array;
  /** By team PE: the value of `runtime.barriers` when the id was last bound there. */
  readonly #boundAt: Float64Array;
  readonly #binding: Buffer;
  readonly #sender: Sender;

  constructor(ledger: TeamSender, name: string, group: number) {
    const { team, sender } = ledger;
    this.team = team;
    this.name = name;
    this.label = `${name.startsWith(INTERNAL) ? `a call for ${titleOf(name)}` : `call ${JSON.stringify(name)}`} on team "${team.name}"`;
    this.ledger = ledger;
    this.#sender = sender;
    this.outboxes = sender.outboxes;
    this.head = sender.claimId() << 8;
    this.runHead = this.head + SEND_RUN;
    this.#binding = Buffer.alloc(BIND_HEAD_BYTES + 2 * name.length);
    this.#binding.writeDoubleLE(team.id, 0);
    this.#binding.writeDoubleLE(group, 8);
    this.#binding.write(name, BIND_HEAD_BYTES, "utf16le");
    this.boxes = new Array(team.size).fill(undefined);
    this.#boundAt = new Float64Array(team.size).fill(-1);
    this.sentIn = new Float64Array(team.size);
  }

  /** A send may join this handler's run in the box with no other check, as a new generation ends every run. */
  boxOf(pe: number): Outbox | undefined {
    return typeof pe === "number" ? this.boxes[pe] : undefined;
  }

  /** `send` for one to three numbers that could join no run. */
  beginRun(pe: number, count: number, a: number, b?: number, c?: number): boolean {
    this.boxForSend(pe).beginRun(this.runHead + count, this.team, count, a, b, c);
    return this.outboxes.accepting;
  }

  /** Gives up the id. The boxes are forgotten, so that no send joins a run that the id's next owner has begun. */
  release(): void {
    this.boxes.length = 0;
    this.#sender.releaseId(this.head >>> 8);
  }

  /** `send` for one argument that is no array. */
  sendBare(pe: number, argument: unknown): boolean {
    this.boxForSend(pe).putArgument(this.head, argument);
    return this.countSend(pe);
  }

  /** `call` for one to three numbers, padded with zeros. */
  callFew(pe: number, count: number, a: number, b: number, c: number): Promise<unknown> {
    if (this.team.ended || !this.#isBoundAt(pe)) return this.call(pe, [a, b, c].slice(0, count));
    // The record goes first, so that the promise is made while it travels.
    this.boxes[pe].putFewNumbered(this.head | CALL_NUMBERS, this.#sender.calls.nextId, count, a, b, c);
    return this.#open(pe).promise;
  }

  send(pe: number, args: unknown[]): boolean {
    this.#put(this.boxForSend(pe), args);
    return this.countSend(pe);
  }

  #put(box: Outbox, args: readonly unknown[]): void {
    if (!box.putNumbers(this.head | SEND_NUMBERS, NO_CALL, args)) {
      box.putValue(this.head | SEND_VALUE, NO_CALL, args, "args");
    }
  }

  /** A send of the runtime's own, which barriers wait for and flushes do not. */
  notify(pe: number, numbers: readonly number[]): void {
    this.#put(this.#boundBox(pe), numbers);
    this.team.sent++;
  }

  /** `notify` for a message that others wait for, which must leave even if this PE goes on to compute or block. */
  notifyAtOnce(pe: number, numbers: readonly number[]): void {
    this.notify(pe, numbers);
    this.boxes[pe].submit();
  }

  call(pe: number, args: unknown[]): Promise<unknown> {
    let call: PendingCall | undefined;
    try {
      const box = this.#boundBox(pe);
      this.outboxes.checkBacklog(CALL_LIMIT);
      call = this.#open(pe);
      if (!box.putNumbers(this.head | CALL_NUMBERS, call.id, args)) {
        box.putValue(this.head | CALL_VALUE, call.id, args, "args");
      }
    } catch (error) {
      if (!call) return Promise.reject(error);
      this.#sender.calls.withdraw(call, error);
    }
    return call.promise;
  }

  sendAll(args: unknown[]): boolean {
    this.outboxes.checkBacklog(SEND_LIMIT);
    this.#toAll(args, (pe, bytes) => {
      this.#noteSend(pe);
      this.boxes[pe].putBytes(this.head | SEND_VALUE, NO_CALL, bytes);
      this.team.sent++;
    });
    return this.outboxes.accepting;
  }

  async callAll(args: unknown[]): Promise<unknown[]> {
    this.outboxes.checkBacklog(CALL_LIMIT);
    const calls = this.#toAll(args, (pe, bytes) => {
      const [box, call] = [this.#boundBox(pe), this.#open(pe)];
      box.putBytes(this.head | CALL_VALUE, call.id, bytes);
      return call;
    });
    try {
      return await Promise.all(calls.map((call) => call.promise));
    } catch (error) {
      for (const call of calls) call.discard();
      throw error;
    }
  }

  #toAll<T>(args: unknown[], put: (pe: number, bytes: Uint8Array) => T): T[] {
    const refs: HandleRef[] = [];
    const bytes = serialize(args, refs);
    this.team.assertLive();
    for (const ref of refs) for (const worldPe of this.team.worldPes) ref.checkTarget?.(worldPe);
    for (const ref of refs) ref.sent(this.team.size);
    return this.team.worldPes.map((_, pe) => put(pe, bytes));
  }

  #open(pe: number): PendingCall {
    return this.#sender.calls.open(this, this.team.worldPes[pe]);
  }

  #noteSend(pe: number): void {
    this.#boundBox(pe);
    this.sentIn[pe] = this.outboxes.generation;
    this.ledger.addSendTarget(this.team.worldPes[pe]);
  }

  /** Begins a send, which the caller puts in the box and then counts. */
  private boxForSend(pe: number): Outbox {
    if (typeof pe !== "number" || this.sentIn[pe] !== this.outboxes.generation || !this.outboxes.accepting)
      this.admit(pe);
    return this.boxes[pe];
  }

  /** Ends a send, and gives what `send` returns. */
  private countSend(pe: number): boolean {
    // A getter in the arguments may have begun a wait, whose marker has then gone ahead of this message.
    if (this.sentIn[pe] !== this.outboxes.generation) this.ledger.addSendTarget(this.team.worldPes[pe]);
    this.team.sent++;
    return this.outboxes.accepting;
  }

  /** The slow path of a send: the first of its generation, or one under back-pressure. */
  private admit(pe: number): void {
    if (typeof pe !== "number" || this.sentIn[pe] !== this.outboxes.generation) this.#noteSend(pe);
    if (!this.outboxes.accepting) this.outboxes.checkBacklog(SEND_LIMIT);
  }

  /** Checks the target, and returns its outbox with the id bound. */
  #boundBox(pe: number): Outbox {
    const { team } = this;
    team.assertLive();
    if (!this.#isBoundAt(pe)) this.#bind(team.checkPe(pe));
    return this.boxes[pe];
  }

  #isBoundAt(pe: number): boolean {
    return typeof pe === "number" && this.#boundAt[pe] === this.team.runtime.barriers;
  }

  #bind(pe: number): void {
    const { team } = this;
    const worldPe = team.worldPes[pe];
    this.boxes[pe] = this.outboxes.to(worldPe);
    this.#sender.barrierOrder.report(worldPe, this.boxes[pe]);
    this.boxes[pe].putBytes(this.head | BIND, NO_CALL, this.#binding);
    this.#boundAt[pe] = team.runtime.barriers;
  }
}
