import { encode, type Parcel } from "../codec/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Caller, PendingCall } from "./calls.ts";
import { OWN, titleOf } from "./channel.ts";
import type { Mail } from "./mail.ts";
import type { Outbox } from "./outbox.ts";
import { CALL_LIMIT, type Outboxes, SEND_LIMIT } from "./outboxes.ts";
import type { TeamMail } from "./team-mail.ts";
import {
  CALL_NUMBERS,
  CALL_VALUE,
  NO_CALL,
  ROUTE,
  ROUTE_HEAD_BYTES,
  SEND_NUMBERS,
  SEND_RUN,
  SEND_VALUE,
} from "./wire.ts";

/** The sending end of one name on one team, within one task group. Records carry its number instead of all that. */
export class Route implements Caller {
  readonly id: number;
  readonly team: TeamContext;
  readonly name: string;
  /** Plus the count, the head of a run of sends. */
  readonly runHead: number;
  readonly label: string;
  readonly teamMail: TeamMail;
  readonly outboxes: Outboxes;
  // A send is compiled into its caller only while each of its methods is short, and # names make for long bytecode.
  private readonly mail: Mail;
  private readonly head: number;
  readonly #announcement: Buffer;
  // By team PE: its outbox, `runtime.barriers` at the last announcement to it, and the stamp at the last send to it.
  private readonly boxes: Outbox[];
  readonly #announced: Float64Array;
  private readonly stamps: Float64Array;

  constructor(teamMail: TeamMail, name: string, group: number) {
    const { team, mail } = teamMail;
    this.id = mail.claimRoute();
    this.team = team;
    this.name = name;
    this.label = `${name.startsWith(OWN) ? `a call for ${titleOf(name)}` : `call ${JSON.stringify(name)}`} on team "${team.name}"`;
    this.teamMail = teamMail;
    this.mail = mail;
    this.outboxes = mail.outboxes;
    this.head = this.id << 8;
    this.runHead = this.head + SEND_RUN;
    this.#announcement = Buffer.alloc(ROUTE_HEAD_BYTES + 2 * name.length);
    this.#announcement.writeDoubleLE(team.id, 0);
    this.#announcement.writeDoubleLE(group, 8);
    this.#announcement.write(name, ROUTE_HEAD_BYTES, "utf16le");
    this.boxes = new Array(team.size).fill(undefined);
    this.#announced = new Float64Array(team.size).fill(-1);
    this.stamps = new Float64Array(team.size);
  }

  /** A send may join its route's run in this box with no other check, as a new stamp ends every run. */
  boxOf(pe: number): Outbox | undefined {
    return typeof pe === "number" ? this.boxes[pe] : undefined;
  }

  /** `send` for one to three numbers that could join no run. */
  beginRun(pe: number, count: number, a: number, b?: number, c?: number): boolean {
    this.boxForSend(pe).beginRun(this.runHead + count, this.team, count, a, b, c);
    return this.outboxes.accepting;
  }

  /** Gives up the route's number, and with it the runs that its next owner will begin. */
  release(): void {
    this.boxes.length = 0;
    this.mail.releaseRoute(this.id);
  }

  /** `send` for one argument that is no array. */
  sendBare(pe: number, argument: unknown): boolean {
    this.boxForSend(pe).putArgument(this.head, argument);
    return this.countSend(pe);
  }

  /** `call` for one to three numbers, padded with zeros. */
  callFew(pe: number, count: number, a: number, b: number, c: number): Promise<unknown> {
    if (this.team.ended || !this.#isKnownTo(pe)) return this.call(pe, [a, b, c].slice(0, count));
    // The record goes first, so that the promise is made while it travels.
    this.boxes[pe].putFewNumbered(this.head | CALL_NUMBERS, this.mail.calls.nextId, count, a, b, c);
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
    this.#put(this.#reach(pe), numbers);
    this.team.sent++;
  }

  /** `notify` for what others wait for, and so must leave even if this PE now computes or blocks. */
  notifyAtOnce(pe: number, numbers: readonly number[]): void {
    this.notify(pe, numbers);
    this.boxes[pe].submit();
  }

  call(pe: number, args: unknown[]): Promise<unknown> {
    let call: PendingCall | undefined;
    try {
      const box = this.#reach(pe);
      this.outboxes.checkBacklog(CALL_LIMIT);
      call = this.#open(pe);
      if (!box.putNumbers(this.head | CALL_NUMBERS, call.id, args)) {
        box.putValue(this.head | CALL_VALUE, call.id, args, "args");
      }
    } catch (error) {
      if (!call) return Promise.reject(error);
      this.mail.calls.withdraw(call, error);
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
      const [box, call] = [this.#reach(pe), this.#open(pe)];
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
    const parcels: Parcel[] = [];
    const bytes = encode(args, parcels);
    this.team.assertLive();
    for (const parcel of parcels) for (const worldPe of this.team.worldPes) parcel.checkTarget?.(worldPe);
    for (const parcel of parcels) parcel.sent(this.team.size);
    return this.team.worldPes.map((_, pe) => put(pe, bytes));
  }

  #open(pe: number): PendingCall {
    return this.mail.calls.open(this, this.team.worldPes[pe]);
  }

  #noteSend(pe: number): void {
    this.#reach(pe);
    this.stamps[pe] = this.mail.stamp;
    this.teamMail.noteSend(this.team.worldPes[pe]);
  }

  /** Begins a send, which the caller puts in the box and then counts. */
  private boxForSend(pe: number): Outbox {
    if (typeof pe !== "number" || this.stamps[pe] !== this.mail.stamp || !this.outboxes.accepting) this.admit(pe);
    return this.boxes[pe];
  }

  /** Ends a send, and gives what `send` returns. */
  private countSend(pe: number): boolean {
    // A getter began a wait, whose marker has gone ahead of this message.
    if (this.stamps[pe] !== this.mail.stamp) this.teamMail.noteSend(this.team.worldPes[pe]);
    this.team.sent++;
    return this.outboxes.accepting;
  }

  private admit(pe: number): void {
    if (typeof pe !== "number" || this.stamps[pe] !== this.mail.stamp) this.#noteSend(pe);
    if (!this.outboxes.accepting) this.outboxes.checkBacklog(SEND_LIMIT);
  }

  #reach(pe: number): Outbox {
    const { team } = this;
    team.assertLive();
    if (!this.#isKnownTo(pe)) this.#announce(team.checkPe(pe));
    return this.boxes[pe];
  }

  #isKnownTo(pe: number): boolean {
    return typeof pe === "number" && this.#announced[pe] === this.team.runtime.barriers;
  }

  #announce(pe: number): void {
    const { team } = this;
    const worldPe = team.worldPes[pe];
    this.boxes[pe] = this.outboxes.to(worldPe);
    this.mail.barrierOrder.tell(worldPe, this.boxes[pe]);
    this.boxes[pe].putBytes(this.head | ROUTE, NO_CALL, this.#announcement);
    this.#announced[pe] = team.runtime.barriers;
  }
}
