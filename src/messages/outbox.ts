import { type HandleRef, plainCopy, type Root, RunWriter, serializeInto } from "../codec/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { HANDLER_BYTES } from "./footprint.ts";
import { MAX_NUMBERS, NO_CALL, OUT_OF_LINE, SEND_OBJECTS, SEND_RUN, SEND_VALUE } from "./wire.ts";

const FIRST_WORDS = 128;
const MAX_WORDS = 4096;
/** A value is serialized in place if at least this much is free. */
const VALUE_ROOM_WORDS = 32;
/** When no object joins a run, this many sends begin none. On unlike objects the attempts would cost a quarter more. */
const RUN_PAUSE = 15;

/** Collects the handle references of one value. The codec fills it only when no getter can run and re-enter `send`. */
const collectedRefs: HandleRef[] = [];

/** Where an outbox's batches go. */
export interface BatchSink {
  /** Called at an outbox's first record. The sink must `close` it within a turn of the event loop. */
  opened(box: Outbox): void;
  /** Sends the first `length` bytes. `words` is the same memory, unless it is an out-of-line payload. */
  submit(worldPe: number, bytes: Uint8Array, length: number, words?: Int32Array): void;
  /** Offers one record to the eager path. False if it must wait for a batch. */
  sendAlone(worldPe: number, words: Int32Array, length: number): boolean;
  /** Called for each payload that takes more memory than an async handler does, in the flow that wrote it. */
  wroteLarge(bytes: number): void;
}

/** Aggregates the records for one PE. A `head` is a record's first u32, and a `call` its number or NO_CALL. */
export class Outbox {
  // `private` is used instead of #, whose longer bytecode would keep the JIT from inlining `addToRun`.
  // The three views are public for `RunWriter`.
  bytes = new Uint8Array(8 * FIRST_WORDS);
  i32 = new Int32Array(this.bytes.buffer);
  f64 = new Float64Array(this.bytes.buffer);
  private used = 0;
  /** The capacity in words, or 0 while the box is closed, so that one test finds both a full box and a closed one. */
  private room = 0;
  /** The head of the last record if that is a run which may still grow, and else 0. */
  private runHead = 0;
  #runStart = 0;
  /** Set for a run of numbers: the team that counts its sends. */
  #runTeam: TeamContext | undefined;
  /** Set for a run of objects. Its header is always up to date, and says SEND_VALUE until a second object joins. */
  private objects: RunWriter | undefined;
  private pause = 0;
  readonly #sink: BatchSink;
  readonly #worldPe: number;

  constructor(sink: BatchSink, worldPe: number) {
    this.#sink = sink;
    this.#worldPe = worldPe;
  }

  /** False, with nothing written, unless the values are all numbers and few enough. */
  putNumbers(head: number, call: number, values: readonly unknown[]): boolean {
    const count = values.length;
    if (count > MAX_NUMBERS) return false;
    if (this.used + count + 2 > this.room) this.makeRoom(count + 2);
    const f64 = this.f64;
    const start = this.used + (call === NO_CALL ? 1 : 2);
    for (let index = 0; index < count; index++) {
      const value = values[index];
      if (typeof value !== "number") return false;
      f64[start + index] = value;
    }
    this.#commit(head, call, 8 * count);
    return true;
  }

  /**
   * Begins a run with a send of the first `count` of three numbers. `team` counts this send now and the later ones when
   * the run ends. That is soon enough for a barrier, which waits for the first, and so for the run to leave.
   */
  beginRun(head: number, team: TeamContext, count: number, a: number, b?: number, c?: number): void {
    if (this.used + 4 > this.room) this.makeRoom(4);
    this.#commit(head, NO_CALL, 0);
    this.runHead = head;
    this.#runStart = this.used;
    this.#runTeam = team;
    team.sent++;
    this.addToRun(head, count, a, b, c);
  }

  /** False, with nothing written, unless the last record is a run with this head that has room. */
  addToRun(head: number, count: number, a: number, b = 0, c = 0): boolean {
    const at = this.used;
    if (head !== this.runHead || at + 3 > this.room) return false;
    const f64 = this.f64;
    f64[at] = a;
    f64[at + 1] = b;
    f64[at + 2] = c;
    this.used = at + count;
    return true;
  }

  /** Makes the next send begin a record. */
  endRun(): void {
    if (this.runHead === 0) return;
    const start = this.#runStart;
    if (!this.objects) {
      const words = this.used - start;
      this.i32[2 * start - 1] = 8 * words;
      (this.#runTeam as TeamContext).sent += ((words / ((this.runHead & 0xff) - SEND_RUN)) | 0) - 1;
    } else if (this.i32[2 * start - 2] !== this.runHead) this.pause = RUN_PAUSE;
    this.objects = this.#runTeam = undefined;
    this.runHead = 0;
  }

  /** The first `count` of three numbers, as a call or its reply. */
  putFewNumbered(head: number, call: number, count: number, a: number, b: number, c: number): void {
    const closed = this.room === 0;
    if (!closed && this.used + 5 > this.room) this.makeRoom(5);
    const { f64, i32, used } = this;
    i32[2 * used] = head;
    i32[2 * used + 1] = 8 * count;
    f64[used + 1] = call;
    f64[used + 2] = a;
    f64[used + 3] = b;
    f64[used + 4] = c;
    if (closed && this.#sink.sendAlone(this.#worldPe, i32, 16 + 8 * count)) return;
    if (closed) this.makeRoom(5);
    this.endRun();
    this.used = used + 2 + count;
  }

  /** Throws, with nothing written, if the value cannot travel. */
  putValue(head: number, call: number, value: unknown, root: Root): void {
    this.#serialize(head, call, value, root === "args" ? value : plainCopy(value), root);
  }

  /** `putValue` for the only argument of a send, with no kind in `head`. Like objects share a record. */
  putArgument(head: number, value: unknown): void {
    // The copy comes before any look at this box, since a getter may write to the box.
    const plain = plainCopy(value);
    if (plain && this.runHead === (head | SEND_OBJECTS) && this.extendRun(plain)) return;
    const start = this.#serialize(head | SEND_VALUE, NO_CALL, value, plain, "args[0]");
    if (this.pause > 0) this.pause--;
    else if (plain && start !== undefined) this.#beginObjects(head, plain, start);
  }

  #beginObjects(head: number, first: object, start: number): void {
    this.objects = RunWriter.after(first, this.bytes[start]);
    this.#runStart = start >> 3;
    if (this.objects) this.runHead = head | SEND_OBJECTS;
  }

  private extendRun(plain: object): boolean {
    const end = (this.objects as RunWriter).write(plain, this, this.used);
    if (end < 0) {
      this.endRun();
      return false;
    }
    const start = this.#runStart;
    this.i32[2 * start - 2] = this.runHead;
    this.i32[2 * start - 1] = 8 * (end - start);
    this.used = end;
    return true;
  }

  /** Returns where the payload starts, if it was written in place and has no handles. */
  #serialize(head: number, call: number, value: unknown, plain: unknown, root: Root): number | undefined {
    if (this.used + VALUE_ROOM_WORDS > this.room) this.makeRoom(VALUE_ROOM_WORDS);
    const start = 8 * (this.used + (call === NO_CALL ? 1 : 2));
    const end = serializeInto(plain ?? value, collectedRefs, this.bytes, start, root, plain !== undefined);
    const refs = collectedRefs.length === 0 ? undefined : collectedRefs.splice(0);
    if (refs) for (const ref of refs) ref.checkTarget?.(this.#worldPe);
    if (typeof end === "number") this.#commit(head, call, end - start);
    else this.putBytes(head, call, end);
    if (refs) for (const ref of refs) ref.sent(1);
    if (typeof end === "number" && end - start > HANDLER_BYTES) this.#sink.wroteLarge(end - start);
    return typeof end === "number" && !refs ? start : undefined;
  }

  putBytes(head: number, call: number, payload: Uint8Array): void {
    const words = 2 + Math.ceil(payload.length / 8);
    const outOfLine = words > MAX_WORDS;
    if (payload.length > HANDLER_BYTES) this.#sink.wroteLarge(payload.length);
    if (this.used + words > this.room) this.makeRoom(outOfLine ? 2 : words);
    if (outOfLine) {
      const record = this.used;
      this.#commit(head | OUT_OF_LINE, call, 0);
      this.i32[2 * record + 1] = payload.length;
      this.submit();
      this.#sink.submit(this.#worldPe, payload, payload.length);
    } else {
      this.bytes.set(payload, 8 * (this.used + (call === NO_CALL ? 1 : 2)));
      this.#commit(head, call, payload.length);
    }
  }

  close(): void {
    this.room = 0;
    this.submit();
  }

  /** Writes the header before a payload that is in place. */
  #commit(head: number, call: number, bytes: number): void {
    this.endRun();
    let at = this.used;
    this.i32[2 * at] = head;
    this.i32[2 * at + 1] = bytes;
    if (call !== NO_CALL) this.f64[++at] = call;
    this.used = at + 1 + ((bytes + 7) >>> 3);
  }

  private makeRoom(words: number): void {
    if (this.room === 0) this.#sink.opened(this);
    const size = this.f64.length;
    if (this.used + words > size) {
      this.submit();
      if (size < MAX_WORDS) {
        this.f64 = new Float64Array(Math.min(Math.max(4 * size, words), MAX_WORDS));
        this.i32 = new Int32Array(this.f64.buffer);
        this.bytes = new Uint8Array(this.f64.buffer);
      }
    }
    this.room = this.f64.length;
  }

  submit(): void {
    this.endRun();
    const length = 8 * this.used;
    this.used = 0;
    if (length > 0) this.#sink.submit(this.#worldPe, this.bytes, length, this.i32);
  }
}
